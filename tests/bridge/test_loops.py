"""The heater and motor loops, closed through each driver and its emulator in virtual time."""

import pytest

from tests.bridge.helpers import Rehearsal, assert_holds_its_risk
from tests.bridge.loops import LOOPS


@pytest.mark.parametrize("name", LOOPS)
def test_the_loop_rests_at_its_limit_and_holds_its_risk(name):
    data, settled, within = LOOPS[name]
    rehearsal = Rehearsal(data)
    states = rehearsal.close_loop(settled + 2000)
    assert_holds_its_risk(rehearsal.scenario, states, settled, within)
