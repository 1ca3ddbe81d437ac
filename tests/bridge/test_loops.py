"""The heater and motor loops, closed through each driver and its emulator in virtual time."""

import numpy as np
import pytest

from guardband.confidence import RunningRates
from guardband.scenario.limits import scenario_limits
from tests.bridge.helpers import Rehearsal
from tests.bridge.loops import LOOPS


@pytest.mark.parametrize("name", LOOPS)
def test_the_loop_rests_at_its_limit_and_holds_its_risk(name):
    data, settled, within = LOOPS[name]
    rehearsal = Rehearsal(data)
    states = rehearsal.close_loop(settled + 2000)
    limits = scenario_limits(rehearsal.scenario)
    margins = states @ limits.h[0].T - limits.g[0]
    rates = RunningRates(len(limits.names))
    rates.add(margins[settled:])
    for rate, risk in zip(rates.rates(), limits.risk[0], strict=True):
        assert rate.lower <= risk
        assert rate.estimate <= 2 * risk
    assert 0 < np.mean(margins[settled:, 0]) < within
    assert margins[:, 0].min() > -2 * within
