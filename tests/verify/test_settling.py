"""No pass for a loop that has not settled."""

import numpy as np
import pytest

from guardband.errors import InputError
from guardband.scenario import load_scenario
from guardband.verify import VerifyOptions, verify_scenario
from guardband.verify.settling import Extremes, Watched
from guardband.verify.sweep import with_values
from tests.plant_sim.scenarios import example, scalar
from tests.support import SCENARIOS

LQR = {"cost": {"Q": 1, "R": 1}, "control": {"law": "lqr"}, "model": {"uncertainty": 0}}
FEEBLE = LQR | {"input": {"u": {"min": -1e-4, "max": 1e-4}}}
CEILING = {"constraint": [{"terms": {"x": 1}, "max": 50, "risk": 0.1}]}
T = np.linspace(0, 1, 321)[:, None]
NOISE = np.random.default_rng(0).standard_normal((len(T), 400))


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (NOISE, 0),
        (np.sin(60 * T) + 0 * NOISE, 0),
        (np.exp(-9 * T) + 0 * NOISE, 0),
        (np.exp(-7 * T) + 0 * NOISE, 400),
        (NOISE + 100 * (T > 0.7), 0),
        (NOISE + 1000 * T * (np.arange(400) < 7), 7),
        (NOISE + 10 * T, 400),
        (np.exp(8 * T) * np.sin(40 * T) + 0 * NOISE, 400),
        (np.where((T > 0.9) & (np.arange(400) < 3), np.nan, NOISE), 3),
    ],
    ids=[
        "noise",
        "cycle",
        "inside-2%",
        "outside-2%",
        "jump",
        "few-fall",
        "hidden-drift",
        "growing-swing",
        "lost",
    ],
)
def test_which_runs_have_not_settled(x, expected):
    extremes = Extremes(Watched(["x"], np.eye(1), np.array([True])), x[:1], len(x) - 1)
    for step, each in enumerate(x[1:, None]):
        extremes.record(step, each)
    assert extremes.ranges().unsettled_runs == expected


@pytest.mark.parametrize("limits", [{}, CEILING])
@pytest.mark.parametrize(("A", "offset"), [(1.0, -0.01), (1.02, -0.001)])
def test_a_plant_that_falls_where_no_limit_looks_does_not_hold(A, offset, limits):
    tables = FEEBLE | limits | {"model": {"offset": [offset], "uncertainty": 0}}
    scenario = scalar(A, noise=1e-8, initial={"mean": [0]}, **tables)
    result = verify_scenario(scenario, VerifyOptions(200, 100))
    assert (result.verdict, result.stopped, result.unsettled_runs) == (
        "undecided",
        "unsettled",
        200,
    )
    assert result.states[0].whole == (pytest.approx(offset * np.sum(A ** np.arange(100)), 0.15), 0)
    assert verify_scenario(scenario, VerifyOptions(200, 100, may_drift=("x",))).verdict == "holds"


def test_runs_grow_until_a_slow_divergence_shows():
    """The true input is a little too weak for an unstable plant, which the model cannot know."""
    tables = LQR | CEILING | {"initial": {"mean": [1]}, "simulation": {"gain": 0.12}}
    result = verify_scenario(scalar(1.1, noise=1e-6, **tables))
    assert (result.verdict, result.steps) == ("violated", 400)


def test_runs_grow_until_a_slow_plant_has_settled():
    tables = LQR | CEILING | {"initial": {"mean": [1]}, "simulation": {"gain": 0.04}}
    result = verify_scenario(scalar(1.0, noise=1e-8, **tables))
    assert (result.verdict, result.steps) == ("holds", 400)


def test_an_inverse_response_is_followed_until_it_rests():
    scenario = load_scenario(SCENARIOS / "inverse-response.toml")
    result = verify_scenario(
        with_values(scenario, {"setpoint.level": 0.93, "simulation.uncertainty": 0}),
        VerifyOptions(20),
    )
    assert result.unsettled_runs <= 1
    assert max(abs(end) for state in result.states for end in state.second_half) < 3


def test_a_quadrotor_that_tumbles_away_from_its_fence_does_not_hold():
    fence = [{"terms": {"y": 1}, "max": 50, "risk": 0.05}]
    scenario = example(
        "quadrotor", constraint=fence, simulation__parameters__motor_lag_s=0.2, control__law="lqr"
    )
    result = verify_scenario(scenario, VerifyOptions(100, 400))
    states = {state.name: state for state in result.states}
    assert (result.verdict, result.limits[0].verdict) == ("undecided", "holds")
    assert np.ptp(states["tilt"].whole) > np.pi


@pytest.mark.parametrize(
    "simulation",
    [{}, {"noise_degrees_of_freedom": 2.5}, {"gust": [{"at_s": 7, "kick": {"x": 1e4}}]}],
)
def test_noise_and_late_gusts_are_not_taken_for_divergence(simulation):
    result = verify_scenario(
        scalar(0.99, noise=1.0, simulation=simulation, **LQR), VerifyOptions(5000, 100)
    )
    assert (result.verdict, result.unsettled_runs) == ("holds", 0)


@pytest.mark.parametrize(("steps", "words"), [(100, "--steps 2800"), (15, "under 16 steps")])
def test_a_heater_that_has_not_warmed_up_does_not_hold(steps, words):
    result = verify_scenario(example("heater"), VerifyOptions(100, steps))
    assert (result.verdict, result.limits[0].verdict) == ("undecided", "holds")
    assert any(words in note for note in result.notes)


def test_a_state_that_may_drift_must_exist():
    with pytest.raises(InputError, match=r'--may-drift.*did you mean "angle"'):
        verify_scenario(example("motor"), VerifyOptions(may_drift=("angel",)))
