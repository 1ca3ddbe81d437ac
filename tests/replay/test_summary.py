import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from guardband.build import build_controller
from guardband.confidence import RunningRates
from guardband.replay.envelope import Envelope
from guardband.replay.loop_model import loop_model
from guardband.replay.recompute import replay
from guardband.replay.run_limits import allow_for_memory
from guardband.replay.summary import Durations, summarise
from guardband.report.run_words import conclusion
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario, with_limit
from guardband.scenario.limits import scenario_limits
from guardband.scenario.schema import Control, Joint, Measurement, Stage
from guardband_sim import build_plant
from tests.runlog.making import Run, make_log, rewrite
from tests.support import SCENARIOS

PAPER = load_scenario(SCENARIOS / "paper-quadrotor.toml")


def judged(path):
    summary = summarise(open_log(path))
    results = summary.limits.results()
    return conclusion(summary, results), results


@given(st.lists(st.integers(0, 70), max_size=12), st.integers(1, 9), st.sampled_from([None, 1, 3]))
def test_an_envelope_holds_the_extremes_of_each_bucket(sizes, buckets, stride):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(sum(sizes), 2))
    rows[rng.random(len(rows)) < 0.2, 1] = np.nan
    envelope = Envelope(2, buckets, stride)
    for part in np.split(rows, np.cumsum(sizes, dtype=int)):
        envelope.add(part)
    groups = [rows[k : k + envelope.stride] for k in range(0, len(rows), envelope.stride)]
    assert stride or len(groups) <= buckets
    for kept, reduce in ((envelope.low, np.fmin.reduce), (envelope.high, np.fmax.reduce)):
        np.testing.assert_array_equal(
            kept, np.reshape(list(map(reduce, groups[-buckets:])), (-1, 2))
        )


def test_quantiles_of_durations_are_within_2_percent():
    seconds, durations = np.random.default_rng(0).lognormal(-9, 1, 5000), Durations()
    durations.add(seconds)
    for share in (0.5, 0.99):
        assert durations.quantile(share) == pytest.approx(np.quantile(seconds, share), rel=0.025)


def test_the_default_law_holds_and_plain_lqr_is_caught(tmp_path):
    path = make_log(tmp_path / "a.mcap", 8000, "paper-quadrotor")
    (verdict, *_), [result] = judged(path)
    margins = load_log(path).steps.margins[:, 0]
    assert (verdict, result.violations) == ("holds", (margins < 0).sum())
    assert (result.least_margin, round(result.least_at_s * 10)) == (margins.min(), margins.argmin())
    lqr = make_log(tmp_path / "b.mcap", 2000, replace(PAPER, control=Control("lqr")))
    (verdict, headline, _), _ = judged(lqr)
    assert (verdict, PAPER.constraint[0].name in headline) == ("violated", True)


@pytest.mark.parametrize("steps", [200, 1000, 3000])
def test_the_bounds_cover_the_true_rate_of_a_loop_with_a_hidden_slow_mode(steps):
    runs, limits = 200, scenario_limits(PAPER)
    controllers, plants = build_controller(PAPER).batch(runs), build_plant(PAPER, runs, seed=1)
    margins = np.empty((steps, runs))
    for k in range(steps):
        margins[k] = plants.state @ limits.h[0, 0] - limits.g[0, 0]
        plants.step(controllers.step(plants.measure()))
    running, memory, true = RunningRates(runs), loop_model(PAPER).memory, (margins < 0).mean()
    running.add(margins)
    rates = [allow_for_memory(rate, steps, memory, 0.95) for rate in running.rates()]
    assert np.mean([rate.lower <= true <= rate.upper for rate in rates]) >= 0.94


def test_a_short_clean_run_proves_nothing(tmp_path):
    (verdict, headline, _), _ = judged(make_log(tmp_path / "a.mcap", 50, "heater"))
    assert (verdict, headline.startswith("No limit was crossed")) == ("undecided", True)


def test_steps_that_the_law_did_not_drive_are_shown_but_not_judged(tmp_path):
    with Run(tmp_path / "a.mcap") as run:
        run.steps(30, manual=[0.0, 0.0], mode="shadow")
    (_, headline, grounds), [floor, _] = judged(run.log.path)
    assert (headline, floor.judged, floor.violations) == ("The law did not drive the plant", 0, 0)
    assert f"floor at {floor.outside} steps" in grounds


def test_limits_follow_the_schedule_and_the_operator(tmp_path):
    scenario = load_scenario(SCENARIOS / "heater.toml")
    scheduled = replace(scenario.constraint[0], schedule=[Stage(1.0, max=40.0, risk=0.01)])
    with Run(tmp_path / "a.mcap", replace(scenario, constraint=[scheduled])) as run:
        run.steps(20)
        run.change(with_limit(run.controller.scenario, "too_hot", max=30))
        run.steps(20)
    summary = summarise(open_log(run.log.path))
    assert summary.signal("limit")[0][:, 0].tolist() == [50] * 10 + [40] * 10 + [30] * 20
    np.testing.assert_allclose(
        summary.signal("value")[0][:, 0], summary.signal("estimate")[0][:, 1]
    )
    assert summary.limits.results()[0].risk == pytest.approx((10 * 0.05 + 30 * 0.01) / 40)


def test_a_joint_group_counts_a_step_once(tmp_path):
    scenario = load_scenario(SCENARIOS / "planar-quadrotor.toml")
    joint = replace(
        scenario,
        constraint=[replace(each, risk=None) for each in scenario.constraint],
        joint=[Joint("corner", ["floor", "wall"], 0.4)],
    )
    path = make_log(tmp_path / "a.mcap", 500, joint)
    _, [floor, wall, corner] = judged(path)
    assert corner.violations == (load_log(path).steps.margins < 0).any(axis=1).sum()
    assert 0 < corner.violations < floor.violations + wall.violations


def test_behind_a_noisy_sensor_the_rate_is_the_true_states(tmp_path):
    scenario = load_scenario(SCENARIOS / "paper-quadrotor.toml")
    states = scenario.model.states
    noisy = replace(scenario, measurement=Measurement(states, 0.5, np.eye(len(states)).tolist()))
    noisy = with_limit(noisy, noisy.constraint[0].name, risk=0.1)
    with Run(tmp_path / "a.mcap", noisy) as run:
        limits, truly = scenario_limits(noisy), []
        for _ in range(6000):
            truly.append(limits.h[0, 0] @ run.plant.state[0] < limits.g[0, 0])
            run.steps(1)
    _, [result] = judged(run.log.path)
    assert result.violations < 0.7 * sum(truly)
    assert result.rate.lower < np.mean(truly) < result.rate.upper
    assert result.rate.estimate == pytest.approx(np.mean(truly), rel=0.3)


def test_a_flood_of_one_kind_of_event_hides_no_other(tmp_path):
    with Run(tmp_path / "a.mcap", "heater") as run:
        for number in range(3000):
            run.log.event("operator" if number == 1500 else "missed", str(number))
    summary = summarise(open_log(run.log.path))
    assert {"0", "1500", "2999"} <= {event.text for event in summary.events}
    assert (len(summary.events), summary.event_counts["missed"]) == (501, 2999)


@pytest.mark.parametrize("block_steps", [7, 2048])
def test_a_budget_is_judged_by_whole_driven_windows(tmp_path, monkeypatch, block_steps):
    monkeypatch.setattr("guardband.runlog.arrays.BLOCK_STEPS", block_steps)
    thermostat = load_scenario(SCENARIOS.parent / "fixtures" / "v1" / "thermostat.toml")
    # One tick a choice, so that a day's window is 96 ticks.
    with Run(tmp_path / "a.mcap", replace(thermostat, rate_hz=1 / 900)) as run:
        mild, hot = {"reading": [22.5]}, {"reading": [25.9]}
        run.steps(96, **mild)
        run.steps(96, **hot)
        run.steps(95, **mild)
        run.steps(1, missed=2, **mild)  # the third window's last tick and the fourth's first
        run.steps(94, **mild)
        run.steps(1, mode="manual", **hot)  # spoils the fifth
        run.steps(95 + 40, **hot)  # the sixth is cut short
        run.reset(50)  # and this one is joined late
        run.steps(46 + 96 + 5, **hot)
    _, [result] = judged(run.log.path)
    assert (result.violations, result.judged, result.risk) == (2, 5, 0.05)
    assert replay(open_log(run.log.path)).mismatches == 0


def test_an_outage_is_counted_across_a_restart_and_to_the_end_of_the_log(tmp_path):
    def later(record):
        if record.get("tick") == 100 or record["type"] in ("event", "end"):
            record["time_s"] += 10 if record["type"] in ("step", "reset") else 15

    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(2)
        run.steps(1, missed=9)
        run.reset(100)
        run.steps(1)
        run.log.event("missed", "no sample")
    outages = summarise(open_log(rewrite(run.log.path, tmp_path / "b.mcap", later))).outages
    # Nine ticks are under a second, and so no outage.
    assert (outages.missed, outages.count, outages.first_s) == (
        9 + 100 + 49,
        2,
        pytest.approx(1.1, abs=0.01),
    )


def test_a_risk_over_a_span_is_judged_by_whole_windows(tmp_path):
    def crossings(record):
        if record["type"] == "step":
            record["margins"] = [-1e-3 if record["tick"] in (11, 12, 25, 42) else 20.0]

    scenario = load_scenario(SCENARIOS / "heater.toml")
    scenario = replace(scenario, constraint=[replace(scenario.constraint[0], over_s=1.0)])
    log = rewrite(make_log(tmp_path / "a.mcap", 45, scenario), tmp_path / "b.mcap", crossings)
    summary = summarise(open_log(log))
    [result] = summary.limits.results()
    assert (result.violations, result.judged, result.rate.estimate) == (2, 4, 0.5)
    assert "2 of 4 windows" in conclusion(summary, [result])[2]
