"""Risks over a span of time, and limits on signals, inputs and expressions."""

import numpy as np
import pytest
from scipy import stats

from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.runlog.reader import open_log
from guardband.verify import VerifyOptions, verify_scenario
from tests.plant_sim.scenarios import scalar

EXACT = {"cost": {"Q": 1, "R": 1}, "model": {"uncertainty": 0}}


def deaf(*limits, **tables):
    """Fresh noise at each step, whatever the input, so every rate is known."""
    return scalar(noise=1.0, constraint=[*limits], simulation={"gain": 0}, **EXACT | tables)


def over(rate, risk):
    return {"terms": {"x": 1}, "max": float(stats.norm.isf(rate)), "risk": risk, "over_s": 3}


def test_a_risk_over_a_span_is_that_of_any_violation_in_it():
    found = verify_scenario(deaf(over(0.01, 0.1)), VerifyOptions(600, 20)).limits[0]
    assert (found.verdict, found.kind, found.long_run) == ("violated", "span", None)
    assert found.worst_step.lower < 1 - 0.99**30 < found.worst_step.upper


@pytest.mark.parametrize("judge", ["every-step", "long-run"])
def test_a_span_slides_and_one_percent_takes_thousands_of_runs(judge):
    result = verify_scenario(deaf(over(3e-5, 0.01)), VerifyOptions(steps=60, judge=judge))
    assert (result.verdict, 500 < result.runs < 5000) == ("holds", True)


def test_a_violation_leaves_the_span_in_time():
    gust = {"gust": [{"at_s": 0.5, "kick": {"x": 9}}], "gain": 0}
    scenario = scalar(noise=1.0, constraint=[over(1e-9, 0.1)], simulation=gust, **EXACT)
    rates = verify_scenario(scenario, VerifyOptions(2, 50, trace=True)).curves.rates[:, 0]
    assert np.flatnonzero(rates).tolist() == [*range(5, 35)]


def test_a_limit_follows_its_signal_and_the_run_lasts_past_the_last_point():
    roof = {"roof": {"points": [[0, 9], [11.95, 9], [12, 0], [12.05, 9]]}}
    limit = {"terms": {"x": 1}, "max": "roof", "risk": 0.1}
    found = verify_scenario(deaf(limit, signal=roof), VerifyOptions(60)).limits[0]
    assert (found.verdict, found.worst_at_s) == ("violated", 12)


def test_a_run_waits_for_its_recipe_and_the_worst_one_replays(tmp_path):
    """The plant climbs at half of the recipe's pace, so the limit falls at 19 s and not at 10."""
    tables = {
        "signal": {"ramp": {"points": [[0, 0], [10, 20]]}, "roof": {"points": [[10, 99], [10, 0]]}},
        "recipe": {"signals": ["ramp", "roof"], "within": {"x": 1}},
        "setpoint": {"x": "ramp"},
        "input": {"u": {"min": 0, "max": 0.1}},
        "initial": {"mean": [0]},
        "constraint": [{"terms": {"x": 1}, "max": "roof", "risk": 0.1}],
        "simulation": {"bias": {"x": 0.9}},
    }
    scenario = scalar(1.0, 0.1, noise=1e-6, **EXACT | tables)
    early = verify_scenario(scenario, VerifyOptions(8, 150))
    assert (early.limits[0].any_in_run.estimate, early.unsettled_runs) == (0, 8)
    result = verify_scenario(scenario, VerifyOptions(8, 260, log=tmp_path))
    assert (result.verdict, 18 < result.limits[0].worst_at_s < 23) == ("violated", True)
    assert replay(open_log(result.worst_run)).mismatches == 0


def test_a_mission_is_scored_by_its_error_and_its_bill():
    tables = {"setpoint": {"x": "aim"}, "signal": {"aim": {"points": [[0, 3]]}}}
    tables |= {"cost": {"Q": 1, "price": {"u": 7200}}, "input": {"u": {"min": 1, "max": 1.0001}}}
    result = verify_scenario(deaf(**tables), VerifyOptions(50, 20))
    assert result.rms_errors == {"x": pytest.approx(10**0.5, rel=0.03)}
    assert result.bill == pytest.approx(4, rel=0.01)


def test_a_users_plant_is_told_the_signals():
    class Window:
        def __init__(self, rng):
            self.state, self.signals = [0], {}

        def step(self, u):
            self.state = [self.signals["sun"]]

    sun = {"sun": {"formula": "10 * t", "measured": True}}
    result = verify_scenario(deaf(signal=sun), VerifyOptions(2, 20, plant=Window))
    assert result.states[0].whole == pytest.approx((0, 19), abs=1e-3)


def test_an_expression_is_judged_as_it_is_written():
    limit = {"name": "bowl", "expression": "x**2", "max": 1, "risk": 0.1}
    found = verify_scenario(deaf(limit), VerifyOptions(steps=16)).limits[0]
    assert found.long_run.estimate == pytest.approx(2 * stats.norm.sf(1), abs=0.05)


def test_a_filter_is_asked_for_reckless_commands():
    wall = {"terms": {"x": 1}, "max": 1, "risk": 0.1}
    tables = {"control": {"law": "filter"}, "constraint": [wall], "model": {"uncertainty": 0}}
    scenario = scalar(0.8, noise=1e-4, input={"u": {"min": -1, "max": 1}}, **tables)
    result = verify_scenario(scenario, VerifyOptions(30, 50))
    assert result.states[0].whole == pytest.approx((-5, 1), abs=0.1)
    with pytest.raises(InputError, match="a min and a max"):
        verify_scenario(scalar(0.8, noise=1e-4, **tables), VerifyOptions(1))
