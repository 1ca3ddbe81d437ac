"""Risks over a span of time, and limits on signals, inputs and expressions."""

import numpy as np
import pytest
from scipy import stats

from guardband.errors import InputError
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
