import numpy as np
import pytest

from guardband.errors import InputError
from guardband.policy.problem import Budget, Problem

ONES = np.ones((2, 2))
GOOD = {"transition": np.full((2, 2, 2), 0.5), "reward": ONES, "discount": 0.9}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"transition": np.full((2, 2, 2), 0.4)}, r"transition\[0\]\[0\].*sum to 1, got 0.8"),
        ({"transition": np.tile([1.5, -0.5], (2, 2, 1))}, r"\[0\]\[0\]\[1\].*probability"),
        ({"transition": ONES / 2}, r"shape \(2, 2, 2\)"),
        ({"reward": [[1, 2], [3]]}, "unequal length"),
        ({"reward": [[1, 2], [3, np.nan]]}, r"reward\[1\]\[1\].*finite"),
        ({"reward": [["1", "2"], ["3", "4"]]}, "not a number"),
        ({"reward": []}, "reward: expected"),
        ({"reward": np.zeros((1001, 1))}, "1,000 states"),
        ({"reward": np.zeros((1000, 11))}, "10,000,000 entries"),
        ({"discount": 1}, "below 1"),
        ({"discount": np.nan}, "discount"),
        ({"initial_state": 2}, "from 0 to 1"),
        ({"allowed_actions": [[True, False], [False, False]]}, "state 1 has no allowed action"),
        ({"constraints": [Budget(ONES, 1, 5)]}, "5% is written 0.05"),
        ({"constraints": [Budget(ONES, 1, 0.1, -1)]}, r"constraints\[0\].start_state"),
        ({"constraints": [Budget([1, 2], 1, 0.1)]}, r"constraints\[0\].cost"),
    ],
)
def test_a_bad_problem_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        Problem(**GOOD | change)


def test_a_forbidden_action_needs_no_row_and_the_callers_arrays_are_left_alone():
    transition = GOOD["transition"].copy()
    transition[1, 0] = 0
    problem = Problem(transition, ONES, 0.9, allowed_actions=[[1, 1], [0, 1]])
    assert problem.transition.sum(axis=2) == pytest.approx(ONES)
    assert not transition[1, 0].any()
