import tracemalloc

import numpy as np
import pytest
from scipy import stats

from guardband import Controller
from guardband.errors import InputError
from guardband.scenario import scenario_from_dict
from guardband.verify import VerifyOptions, verify_scenario
from guardband.verify.plan import batches
from guardband_sim import build_plant
from tests.plant_sim.scenarios import example, scalar

LQR = {"cost": {"Q": 1, "R": 1}, "control": {"law": "lqr"}, "model": {"uncertainty": 0}}


def white(rate, risk, **tables):
    """A state that is fresh noise at each step, so its rate of violation is known."""
    limit = {"name": "top", "terms": {"x": 1}, "max": float(stats.norm.isf(rate)), "risk": risk}
    return scalar(noise=1.0, **LQR | {"constraint": [limit | tables.pop("limit", {})]} | tables)


def covers(rate, truth):
    return rate.lower <= truth <= rate.upper


def test_the_default_law_holds_on_the_papers_quadrotor():
    result = verify_scenario(
        example("paper-quadrotor", simulation__uncertainty=0),
        VerifyOptions(120, 400, judge="long-run"),
    )
    assert result.limits[0].verdict == "holds"
    assert result.limits[0].long_run.estimate <= 0.2
    assert 1.3 < result.cost.over_lqr < 2


def test_the_papers_law_is_violated_at_a_penalty_of_100():
    result = verify_scenario(
        example("paper-quadrotor", control={"law": "paper", "penalty": 100}, model__uncertainty=0),
        VerifyOptions(500),
    )
    assert result.verdict == "violated"
    assert result.limits[0].long_run.estimate == pytest.approx(0.32, abs=0.04)


@pytest.mark.parametrize("runs", [None, 300])
def test_bounds_cover_a_known_rate_as_often_as_they_claim(runs):
    """The rate equals the risk, the hardest case, and the check stops when it pleases."""
    seeds, options = 60, {"runs": runs, "steps": 16, "confidence": 0.8, "tolerance": 0.5}
    found = [
        verify_scenario(white(0.1, 0.1), VerifyOptions(seed=s, **options)).limits[0]
        for s in range(seeds)
    ]
    for name, truth in (("worst_step", 0.1), ("long_run", 0.1), ("any_in_run", 1 - 0.9**16)):
        missed = sum(not covers(getattr(each, name), truth) for each in found)
        assert missed <= stats.binom.isf(0.001, seeds, 0.2), name
    assert sum(each.verdict == "violated" for each in found) <= 0.1 * seeds


@pytest.mark.parametrize(
    "simulation", [{}, {"noise_degrees_of_freedom": 3}, {"noise_time_s": 0.3}, {"gain": [0, 2]}]
)
def test_conditional_chances_agree_with_counts(simulation):
    tables = {"simulation": simulation | {"bias": {"x": 2}}, "initial": {"mean": [0]}}
    limit = {"terms": {"x": 1}, "max": 1.5, "risk": 0.3}
    scenario = scalar(0.7, noise=1.0, constraint=[limit], **LQR | tables)
    last = {"steps": 16, "excuse": ((0, 1.5),)}
    counted = verify_scenario(scenario, VerifyOptions(40_000, **last)).limits[0].worst_step
    limit["risk"] = round(counted.estimate, 3)
    scenario = scalar(0.7, noise=1.0, constraint=[limit], **LQR | tables)
    found = verify_scenario(scenario, VerifyOptions(tolerance=0.1, **last)).limits[0].worst_step
    assert covers(found, counted.estimate)


def test_conditional_chances_need_far_fewer_runs_than_counts():
    result = verify_scenario(white(0.01, 0.01))
    assert (result.verdict, result.runs < 5000) == ("holds", True)
    assert verify_scenario(white(0.01, 0.01), VerifyOptions(20_000)).verdict == "undecided"


def test_a_rate_just_past_the_tolerance_is_not_said_to_hold():
    verdicts = [
        verify_scenario(white(0.126, 0.1), VerifyOptions(steps=16, seed=s)).verdict
        for s in range(20)
    ]
    assert verdicts.count("violated") >= 19


def test_counts_and_costs_are_those_of_the_controller_stepped_run_by_run():
    scenario, runs, steps = example("converter", simulation__uncertainty=0.2), 40, 21
    controllers, plant = [Controller(scenario)], build_plant(scenario, runs, (5, 0))
    controllers += [Controller(scenario, controllers[0].gains()) for _ in range(runs - 1)]
    broken, costs = [], []
    for _ in range(steps):
        u = np.array([each.step(y).u for each, y in zip(controllers, plant.measure(), strict=True)])
        costs.append(plant.state**2 @ [1, 10] + u[:, 0] ** 2)
        plant.step(u)
        broken.append(plant.state[:, 0] > 2.8)
    result = verify_scenario(scenario, VerifyOptions(runs, steps, seed=5))
    found = result.limits[0]
    assert found.worst_step.estimate == np.mean(broken, axis=1).max() > 0
    assert found.worst_at_s == pytest.approx(0.1 + 0.1 * np.mean(broken, axis=1).argmax())
    assert found.long_run.estimate == pytest.approx(np.mean(broken[10:]))
    assert found.any_in_run.estimate == np.any(broken, axis=0).mean()
    assert result.cost.mean == pytest.approx(np.mean(costs), rel=1e-5)
    assert result.settled_cost.mean == pytest.approx(np.mean(costs[10:]), rel=1e-5)


def test_a_joint_group_is_broken_when_any_of_its_limits_is():
    edge = float(stats.norm.isf(0.08))
    model = {"time": "discrete", "states": ["a", "b"], "inputs": ["u"], "A": 0, "B": [[1], [0]]}
    tables = {
        "model": model | {"noise_covariance": 1, "uncertainty": 0},
        "constraint": [{"name": name, "terms": {name: 1}, "max": edge} for name in "ab"],
        "joint": [{"name": "either", "constraints": ["a", "b"], "risk": 0.1}],
    }
    a, b, either = verify_scenario(scenario_from_dict(LQR | tables), VerifyOptions(5000, 16)).limits
    assert (a.verdict, b.verdict, either.verdict) == ("holds", "holds", "violated")
    assert covers(either.long_run, 1 - 0.92**2)


@pytest.mark.parametrize("stage", [{"risk": 0.01}, {"max": 0.0}, {"terms": {"x": 9}}])
def test_each_step_is_judged_by_the_limit_and_risk_then_in_force(stage):
    back = {"at_s": 0.4, "risk": 0.2, "max": 2.0, "terms": {"x": 1}}
    scenario = white(0.1, 0.2, limit={"schedule": [{"at_s": 0.3, **stage}, back]})
    found = verify_scenario(scenario, VerifyOptions(steps=16)).limits[0]
    assert (found.verdict, found.worst_at_s) == ("violated", 0.3)


@pytest.mark.parametrize("judge", ["every-step", "long-run"])
def test_a_violated_step_fails_unless_its_stretch_is_excused(judge):
    scenario = white(0.01, 0.1, simulation={"gust": [{"at_s": 1, "kick": {"x": 3}}]})

    def verdict(*excuse):
        return verify_scenario(scenario, VerifyOptions(judge=judge, excuse=excuse)).verdict

    assert verdict() == verdict((0, 1), (1.2, 2)) == "violated"
    assert verdict((1.1, 1.15)) == "holds"
    assert verify_scenario(scenario, VerifyOptions(1, excuse=((0, 30),))).steps > 600
    with pytest.raises(InputError, match="left to judge"):
        verify_scenario(scenario, VerifyOptions(steps=20, excuse=((0, 2),)))


def test_the_default_length_reaches_past_a_late_gust():
    result = verify_scenario(
        white(0.01, 0.1, simulation={"gust": [{"at_s": 30, "kick": {"x": 9}}]})
    )
    assert (result.verdict, result.limits[0].worst_at_s) == ("violated", 30.1)


def test_a_run_that_diverges_is_a_violation():
    limit = {"terms": {"x": 1}, "min": -1, "max": 1, "risk": 0.1}
    tables = {"constraint": [limit], "input": {"u": {"min": -0.01, "max": 0.01}}}
    result = verify_scenario(scalar(100.0, noise=1.0, **LQR | tables), VerifyOptions(50, 400))
    assert (result.verdict, result.unsettled_runs, result.cost) == ("violated", 50, None)


def test_too_few_runs_or_too_little_time_is_undecided():
    few = verify_scenario(white(1e-6, 1e-6), VerifyOptions(100, 16))
    assert (few.verdict, few.stopped, few.runs) == ("undecided", "runs", 100)
    assert "--runs" in few.notes[0]
    late = verify_scenario(white(1e-6, 1e-6), VerifyOptions(steps=10**6, time_limit_s=0.01))
    assert (late.verdict, late.stopped, late.runs) == ("undecided", "time", 0)
    assert (late.limits[0].worst_step, late.infeasible_rate, late.states) == (None, None, [])


def test_without_limits_nothing_holds_until_a_run_has_finished():
    scenario = scalar(noise=1.0, **LQR)
    assert verify_scenario(scenario, VerifyOptions(runs=2)).verdict == "holds"
    assert (
        verify_scenario(scenario, VerifyOptions(steps=10**6, time_limit_s=0.01)).verdict
        == "undecided"
    )


def test_ctrl_c_keeps_the_runs_so_far_and_is_no_pass():
    def interrupt(runs, _):
        if runs:
            raise KeyboardInterrupt

    result = verify_scenario(white(1e-9, 0.1), VerifyOptions(10**9, 16), interrupt)
    assert (result.verdict, result.stopped) == ("undecided", "interrupted")
    assert result.limits[0].verdict == "holds"


def test_a_scenario_with_no_limits_still_gets_its_cost():
    result = verify_scenario(scalar(noise=4.0, **LQR), VerifyOptions(2000, 16))
    assert (result.verdict, result.limits, result.cost.over_lqr) == ("holds", [], 1)
    assert result.settled_cost.mean == pytest.approx(4, rel=0.05)


def test_memory_does_not_grow_with_the_runs():
    def peak(runs):
        tracemalloc.start()
        verify_scenario(white(0.1, 0.1), VerifyOptions(runs, 4))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(2048 * 100) < 1.5 * peak(2048 * 4)


@pytest.mark.parametrize("runs", [1, 1023, 1025, 99_991])
def test_batches_make_up_exactly_the_runs_asked_for(runs):
    counts = [batch.count for batch in batches(white(0.1, 0.1), runs)]
    assert sum(counts) == runs
    assert 0 < min(counts) <= max(counts) <= 2048


@pytest.mark.parametrize(
    "option",
    [
        {"runs": 0},
        {"steps": 10**9},
        {"seed": -1},
        {"tolerance": float("nan")},
        {"jobs": -1},
        {"excuse": ((2, 1),)},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}: expected"):
        VerifyOptions(**option)
