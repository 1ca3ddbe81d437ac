"""The safety filter, and a risk over a whole mission."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from guardband import Branch, Controller, InputError
from tests.control.missions import run, scenario
from tests.control.plants import INTEGRATOR, limit, plant, stock, within

FILTER = {"control": {"law": "filter"}, "cost": None, "simulation": {"uncertainty": 0.15}}
MOTOR = stock("motor", **FILTER)
CART_POLE = scenario(
    """
rate_hz = 20
[model]
states = ["x", "v", "angle", "spin"]
inputs = ["force"]
noise_covariance = [1e-7, 1e-5, 1e-7, 1e-5]
define.swing = "0.1 * sin(angle) * (length * spin**2 - 9.81 * cos(angle))"
define.push = "(force + swing) / (cart + 0.1 * sin(angle)**2)"
[model.equations]
x = "v"
v = "push"
angle = "spin"
spin = "(9.81 * sin(angle) - push * cos(angle)) / length"
[parameter]
cart = 1.0
length = 0.8
[initial]
mean = [0, 0, 0, 0]
[input.force]
min = -10
max = 10
""",
    constraint=[limit("x", **within(1)), limit("angle", 0.02, **within(0.2))],
    **FILTER,
)


def random(size):
    rng = np.random.default_rng(0)
    return lambda x, t: rng.uniform(-size, size, (len(x), 1))


def full(size, every_s):
    return lambda x, t: np.full((len(x), 1), size * (-1) ** (t // every_s))


@pytest.mark.parametrize(
    ("stated", "propose", "runs"),
    [
        (MOTOR, random(12), 60),
        (MOTOR, full(1e6, 5), 60),
        (MOTOR, lambda x, t: 12 * np.sign(x[:, 1:] + 0.1), 60),
        (CART_POLE, random(10), 10),
        (CART_POLE, full(10, 2), 10),
        (CART_POLE, lambda x, t: -10 * np.sign(x[:, 2:3]), 10),
    ],
    ids=["motor-random", "motor-full", "motor-onward", "pole-random", "pole-full", "pole-toppling"],
)
def test_the_risk_holds_whatever_is_proposed(stated, propose, runs):
    found = run(stated, 100, runs, propose=propose)
    assert found.holds()
    assert ((found.margins < 0).mean((0, 1)) < found.risk).all()


@pytest.mark.parametrize(
    ("stated", "gain", "target"),
    [(MOTOR, [[2], [3]], [-1, 0]), (CART_POLE, [[-1], [-2.2], [-30], [-8]], [0.4, 0, 0, 0])],
    ids=["motor", "pole"],
)
def test_a_controller_that_is_safe_already_is_left_alone(stated, gain, target):
    proposals = []

    def propose(x, t):
        proposals.append((target - x) @ np.array(gain))
        return proposals[-1]

    assert (run(stated, 100, 10, propose=propose).u != proposals).mean() < 0.01


def test_a_command_is_changed_no_more_than_it_must_be():
    found = run(MOTOR, 60, 20, propose=full(12, 100))
    assert found.u[0] == pytest.approx(12)
    assert found.x[8:14, :, 1].mean() > 1.9
    assert found.x[-10:, :, 0].mean() > -0.06


def test_no_proposal_or_one_that_is_not_a_number_is_taken_for_the_safe_input():
    law = Controller(MOTOR)
    decisions = [law.step([-4, 0], proposed=each) for each in (None, [np.nan], [0.123])]
    assert [(each.u, each.branch) for each in decisions] == [
        (u, Branch.FREE) for u in (0, 0, 0.123)
    ]
    coasting = Controller(MOTOR).step([-0.5, 1.9])
    assert coasting.u < -2
    with pytest.raises(InputError, match='law = "filter"'):
        Controller(stock("motor")).step([-4, 0], proposed=[1])


def test_the_gymnasium_wrapper_keeps_an_agent_that_always_pushes_within_its_limit():
    example = runpy.run_path(str(Path(__file__).parents[2] / "deploy/gymnasium/safety_filter.py"))
    speeds, changed = example["push_along"](example["filtered_pendulum"](), 120)
    assert (np.abs(speeds) > 3).mean() <= 0.02
    assert np.abs(speeds).max() > 2.8
    assert not changed[:10].any()


def test_a_risk_over_a_mission_is_delivered_and_not_wasted():
    """A tenth of the minute at ten times the risk, for the same rate of crossings."""
    wall = [limit("x1", 0.1, max=0, over_s=6)]
    resting = plant(
        *INTEGRATOR, [0, 1e-4], [100, 1], 0.01, [-0.02, 0], wall, rate_hz=50, setpoint={"x1": 0.1}
    )
    assert 0.03 < (run(resting, 400, 500).margins[100:] < 0).any(0).mean() < 0.1
