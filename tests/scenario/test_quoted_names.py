"""Names in equations that are not identifiers, as a recording's columns give them."""

import pytest

from guardband.errors import InputError
from guardband.expression import evaluate
from guardband.model.arithmetic import NUMPY
from guardband.scenario.parsing import parse, quoted


@pytest.mark.parametrize("name", ["u", "2", "in", "Heater (%)", "a   #1", 'it\'s \\ "µ"'])
def test_any_name_can_be_quoted(name):
    tree = parse("x", f"2 * max({quoted(name)}, 0) - {quoted(name)}", [name])
    assert evaluate(tree, {name: 3.0}, NUMPY) == 3


def test_quoted_text_is_only_ever_a_name():
    with pytest.raises(InputError, match='unknown name "Heater"'):
        parse("x", "'Heater'", ["heater"])
