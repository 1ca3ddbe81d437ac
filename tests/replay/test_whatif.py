import json

import numpy as np
import pytest
import tomli_w
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.replay.summary import summarise
from guardband.replay.whatif import compare_decisions, resimulate
from guardband.report.whatif import write_whatif_page
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import (
    load_scenario,
    scenario_from_dict,
    scenario_to_dict,
    with_limit,
    with_setpoint,
)
from tests.report.scenes import EXAMPLES, house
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


def predicted_and_real(folder, scenario, other, drive, atol):
    """Also checks that the logged tuning decides the same again. Gives the what-if page."""
    for name, each in (("a", scenario), ("c", other)):
        with Run(folder / f"{name}.mcap", each) as run:
            drive(run)
    log = open_log(folder / "a.mcap")
    assert compare_decisions(log, scenario).mismatches == 0
    result, costs, path = resimulate(log, other, folder / "b.mcap")
    predicted, logged, real = (load_log(folder / f"{name}.mcap").steps.y for name in "bac")
    assert np.abs(predicted - real).max() < atol < np.abs(logged - real).max() / 30
    assert replay(open_log(path)).mismatches == 0
    runs = [summarise(log), summarise(open_log(path))]
    write_whatif_page(folder / "a.html", [scenario, other], runs, costs, result.notes)
    return (folder / "a.html").read_text()


def test_forecasts_the_clock_and_an_order_on_a_moving_limit_are_met_again(tmp_path):
    def drive(run):
        # As after a daemon's restart, this forecast is only in a checkpoint.
        run.controller.set_forecast("outdoor", [0, 1e5], [0, -9])
        run.log.resumed()
        run.tell("clock")
        run.steps(6)
        run.tell("forecast", "outdoor", [0, 1e5], [0, 9])
        run.change(with_limit(run.controller.scenario, "comfort", min=19.5))
        run.steps(10)

    signals = scenario_to_dict(house())["signal"]
    signals["price"] = {"daily": {"00:00": 0.1, "04:00": 0.5}, "zone": "UTC"}
    other = with_limit(house(signal=signals), "comfort", max=21)
    page = predicted_and_real(tmp_path, house(signal=signals), other, drive, 1e-4)
    assert "Bill, at each run" in page


def test_a_tariff_that_the_log_never_had_gets_the_time_and_a_strange_forecast_a_note(tmp_path):
    signals = scenario_to_dict(house())["signal"]
    with Run(tmp_path / "a.mcap", house(signal=signals | {"wind": {"formula": "0"}})) as run:
        run.tell("forecast", "wind", [0], [1])
        run.steps(1)
    signals["price"] = {"daily": {"00:00": 0.1}, "zone": "UTC"}
    [note] = compare_decisions(open_log(run.log.path), house(signal=signals)).notes
    assert note.startswith("The other scenario refuses a logged forecast")


def test_a_nonlinear_plant_on_a_recipe_is_resimulated_by_its_equations(tmp_path):
    def drive(run):
        run.tell("recipe", "start")
        run.steps(60)

    data = scenario_to_dict(load_scenario(EXAMPLES / "oven.toml"))
    data["initial"]["mean"], data["recipe"] = [400, 200], {"signals": ["profile"]}
    data["model"]["equations"]["element"] = "(watts * mains * power / 100 - across) / 150"
    mains = {"mains": {"formula": "1.2 - t / 1000"}}
    oven, other = (
        scenario_from_dict(data | {"signal": mains | {"profile": {"formula": formula}}})
        for formula in ("200 + t / 2", "200 - t / 2")
    )
    assert "board is off by" in predicted_and_real(tmp_path, oven, other, drive, 0.15)


def test_a_filter_is_given_the_logged_proposals_and_a_sensor_its_own_curve(tmp_path):
    sensor = {"outputs": ["glow"], "equations": {"glow": "air**2 / 40"}, "noise_covariance": 1e-6}
    data = scenario_to_dict(
        house(measurement=sensor, control={"law": "filter"}, units={}, cost=None)
    )
    data["signal"]["wind"] = {"points": [[0, 1]], "measured": True}
    guarded = scenario_from_dict(data)
    other = with_limit(guarded, "comfort", max=21)
    predicted_and_real(tmp_path, guarded, other, lambda run: run.steps(8, proposed=[10.0]), 0.01)
