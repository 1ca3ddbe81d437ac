import json

import numpy as np
import pytest
import tomli_w
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.replay.whatif import compare_decisions, resimulate
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario, scenario_to_dict, with_limit, with_setpoint
from tests.runlog.making import Run, make_log
from tests.support import SCENARIOS, guardband

MOTOR = load_scenario(SCENARIOS / "motor.toml")


def gentler(scenario):
    return replace(
        scenario, cost=replace(scenario.cost, R=np.multiply(scenario.cost.R, 30).tolist())
    )


def operate(path, scenario):
    """The same seed, and so the same disturbances, whatever the tuning."""
    with Run(path, scenario, seed=4) as run:
        run.steps(60)
        run.steps(1, missed=2)
        run.change(with_limit(run.controller.scenario, scenario.constraint[0].name, risk=0.2))
        run.steps(40)
        run.steps(4, manual=scenario.safe_input, mode="manual")
        run.steps(45)
    return run.log.path


def test_the_same_tuning_decides_and_resimulates_the_same(tmp_path):
    log = open_log(operate(tmp_path / "a.mcap", MOTOR))
    assert compare_decisions(log, MOTOR).mismatches == 0
    result, (logged, again), _ = resimulate(log, MOTOR, tmp_path / "b.mcap")
    assert (result.steps, result.mismatches) == (150, 0)
    assert again == pytest.approx(logged)


@pytest.mark.parametrize(
    ("name", "delay_s"), [("motor", 0), ("motor", 0.25), ("heater", 0), ("planar-quadrotor", 0)]
)
def test_resimulation_gives_what_the_other_tuning_really_does(tmp_path, name, delay_s):
    scenario = load_scenario(SCENARIOS / f"{name}.toml")
    scenario = replace(scenario, model=replace(scenario.model, delay_s=delay_s))
    other = with_setpoint(scenario, {"sensor": 22}) if name == "heater" else gentler(scenario)
    log = open_log(operate(tmp_path / "a.mcap", scenario))
    result, _, path = resimulate(log, other, tmp_path / "b.mcap")
    predicted, real = load_log(path).steps, load_log(operate(tmp_path / "c.mcap", other)).steps
    assert result.mismatches > 50
    np.testing.assert_allclose(predicted.y, real.y, atol=1e-5)
    np.testing.assert_allclose(predicted.applied, real.applied, atol=1e-4)
    assert replay(open_log(path)).mismatches == 0


def test_a_shadow_log_shows_what_driving_would_have_done(tmp_path):
    with Run(tmp_path / "a.mcap", "motor") as run:
        run.steps(80, manual=[0.5], mode="shadow")
    *_, path = resimulate(open_log(run.log.path), MOTOR, tmp_path / "b.mcap")
    real = load_log(make_log(tmp_path / "c.mcap", 80, "motor")).steps
    np.testing.assert_allclose(load_log(path).steps.y, real.y, atol=1e-6)


def test_a_tuning_for_other_signals_is_refused(tmp_path):
    log = open_log(make_log(tmp_path / "a.mcap", 2, "motor"))
    with pytest.raises(InputError, match="expected the log's inputs"):
        compare_decisions(log, load_scenario(SCENARIOS / "heater.toml"))
    with pytest.raises(InputError, match="rate_hz, 10, got 20"):
        compare_decisions(log, replace(MOTOR, rate_hz=20.0))


def test_the_command_says_which_of_the_two_it_shows(tmp_path):
    path, other = make_log(tmp_path / "a.mcap", 100, "motor"), tmp_path / "other.toml"
    other.write_text(tomli_w.dumps(scenario_to_dict(gentler(MOTOR))))
    opened = guardband("replay", path, "--scenario", other)
    assert (opened.returncode, "commands act on nothing" in opened.stdout) == (1, True)
    closed = json.loads(
        guardband("replay", path, "--scenario", other, "--resimulate", "--json").stdout
    )
    assert closed["shows"] == "resimulation"
    # The logged tuning is the best by its own weights.
    assert closed["resimulated"]["cost"] > closed["logged"]["cost"]


def test_a_resimulation_keeps_the_logged_times_across_an_outage(tmp_path):
    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(2)
        run.log.step(2, [21.0], [0.0], None, time_s=50.0)
    log = open_log(run.log.path)
    *_, path = resimulate(log, log.scenario, tmp_path / "b.mcap")
    assert load_log(path).steps.time_s[-1] == 50
