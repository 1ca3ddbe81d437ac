"""Checks on many plants, on the user's own, and under set points that move."""

import json
import re

import numpy as np
import pytest
import tomli_w

from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import scenario_to_dict
from guardband.verify import VerifyOptions, verify_scenario
from guardband.verify.causes import causes
from guardband_sim.population import Drawn
from tests.plant_sim.scenarios import example, scalar
from tests.support import guardband

TOP = {"name": "top", "terms": {"x": 1}, "max": 1.5, "risk": 0.1}
TABLES = {"cost": {"Q": 1, "R": 0.01}, "control": {"law": "lqr"}, "constraint": [TOP]}
LAG = scalar(0.5, noise=1e-4, setpoint={"x": 1}, initial={"mean": [0]}, **TABLES)


def test_a_motor_that_trusts_its_model_fails_on_the_heavy_plants(tmp_path):
    scenario = example("motor", model__uncertainty=0, simulation__uncertainty=0.2)
    result = verify_scenario(scenario, VerifyOptions(log=tmp_path))
    (cause,) = result.limits[0].causes
    assert (result.verdict, cause.constant, cause.over) == ("violated", "inertia", True)
    assert cause.failing > 10 * cause.others_failing
    angles = load_log(result.worst_run).steps.y[:, 0]
    assert angles.max() == pytest.approx(result.states[0].whole[1], rel=1e-3)
    assert replay(open_log(result.worst_run)).mismatches == 0


def test_the_models_uncertainty_is_the_default():
    assert verify_scenario(LAG, VerifyOptions(1)).varied == ["u on x", "x on x"]


def test_a_log_that_cannot_be_written_does_not_lose_the_verdict(tmp_path):
    (taken := tmp_path / "mine").write_text("mine")
    result = verify_scenario(LAG, VerifyOptions(mission=((1, "x", 2),), log=taken))
    assert (result.verdict, result.worst_run, taken.read_text()) == ("violated", None, "mine")
    assert "could not be written" in result.notes[-1]


def test_the_plants_that_never_settle_are_named_and_one_is_logged(tmp_path):
    scenario = scalar(
        1.05, noise=1e-4, simulation={"gain": [-1, 0.9]}, **TABLES | {"constraint": []}
    )
    result = verify_scenario(scenario, VerifyOptions(200, 100, log=tmp_path))
    assert [(cause.constant, cause.over) for cause in result.unsettled_causes] == [("gain", False)]
    assert np.abs(load_log(result.worst_run).steps.y).max() > 10


def test_a_constant_with_no_effect_is_seldom_blamed():
    rng = np.random.default_rng(0)
    trials = [{name: Drawn(rng.random(300), True) for name in "abcd"} for _ in range(100)]
    assert sum(bool(causes(drawn, rng.random(300) < 0.2, 0.05)) for drawn in trials) <= 5


def test_a_set_point_moves_when_the_mission_says(tmp_path):
    scenario = example("motor", setpoint={"angle": -4}, constraint=[TOP | {"terms": {"angle": 1}}])
    mission = ((12.0, "angle", -3.0), (1.0, "angle", -5.0))
    result = verify_scenario(scenario, VerifyOptions(4, mission=mission))
    assert result.steps > 240
    assert result.states[0].whole == pytest.approx((-5, -3), abs=0.3)
    assert result.states[0].second_half == pytest.approx((-3, -3), abs=0.1)


OWN = """
class Lag:
    def __init__(self, rng):
        self.constants, self.state = {"pump": rng.uniform(0.5, 1.9)}, [0.0]

    def step(self, u):
        self.state = 0.5 * self.state[0] + self.constants["pump"] * u

class Biased(Lag):
    def measure(self):
        return self.state[0] - 5

class Broken(Lag):
    def step(self, u):
        1 / 0

class Wide(Lag):
    def measure(self):
        return [1, 2]
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def test_the_command_takes_a_class_and_a_mission_and_keeps_the_class_out_of_the_log(own):

    (own.parent / "lag.toml").write_text(tomli_w.dumps(scenario_to_dict(LAG)))
    options = ["--plant", "own.py:Lag", "--setpoint", "x=-1@1", "--setpoint", "x=1@2"]
    result = guardband("verify", "lag.toml", *options, "--jobs", 2, cwd=own.parent)
    assert (result.returncode, "broken at 2.1 s" in result.stdout) == (1, True)
    assert 1 < float(re.search(r"plants with pump over ([\d.]+),", result.stdout)[1]) < 1.6
    path = own.parent / re.search(r"guardband report (\S+)", result.stdout)[1]
    log = open_log(path)
    assert "own.py" not in json.dumps(log.header.scenario) + str(load_log(path).events)
    assert replay(log).mismatches == 0


def test_a_plants_own_sensor_is_read_and_its_truth_judged(own):
    result = verify_scenario(LAG, VerifyOptions(20, plant=f"{own}:Biased"))
    assert result.limits[0].long_run.estimate == 1


def test_a_plant_may_give_only_the_outputs_of_a_fitted_model():
    class Still:
        def __init__(self, rng):
            self.state, self.step = 51.0, lambda u: None

    result = verify_scenario(example("tclab"), VerifyOptions(10, 20, plant=Still))
    assert (result.verdict, result.states[0].whole) == ("violated", (51, 51))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Broken", r"ZeroDivisionError.*own.py, line 15"),
        ("Wide", r"measure\(\) to be 1 numbers \(x\), got 2"),
        ("Missing", 'has no class or function "Missing"'),
    ],
)
def test_a_mistake_in_a_users_plant_is_named(own, name, message):
    with pytest.raises(InputError, match=message):
        verify_scenario(LAG, VerifyOptions(2, plant=f"{own}:{name}"))


def test_a_gymnasium_environment_is_a_plant_and_its_end_a_violation():
    gymnasium = pytest.importorskip("gymnasium", reason="gymnasium is not installed")

    class Tank(gymnasium.Env):
        action_space = observation_space = gymnasium.spaces.Box(-9, 9, (1,))

        def reset(self, *, seed=None, options=None):
            self.x = np.zeros(1)
            return self.x, {}

        def step(self, action):
            self.x = 0.5 * self.x + action
            return self.x, 0, self.x[0] < -1, False, {}

    gymnasium.register("Tank-v0", Tank, max_episode_steps=5)
    assert verify_scenario(LAG, VerifyOptions(50, plant="gym:Tank-v0")).verdict == "holds"
    drained = VerifyOptions(50, plant=Tank, mission=((1, "x", -2),))
    assert verify_scenario(LAG, drained).verdict == "violated"
    with pytest.raises(InputError, match="continuous actions"):
        verify_scenario(LAG, VerifyOptions(plant="gym:CartPole-v1"))
