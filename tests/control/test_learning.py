"""What is learned, what is said of it, and what is left alone."""

import json
import pickle
import re

import numpy as np
import pytest
from msgspec.structs import replace

from guardband import Controller, EventKind, load_log
from guardband.control.plan.planner import Planner
from guardband.scenario.simulation import Simulation
from guardband_sim import build_plant
from tests.control.closed_loop import simulate
from tests.control.plants import limit, plant, stock
from tests.control.real_plants import fly, hot_end, motor
from tests.runlog.making import Run


def test_a_weak_heater_is_reported_in_its_own_names_and_its_margin_closes():
    flight = fly(stock("fan"), hot_end((0.72, 1, 1, 1)), [22, 22], 500)
    names, last = Controller(stock("fan")).parameter_names, flight.decisions[-1]
    assert names[:3] == ["block on block", "power on block", "block on sensor"]
    assert names[3:] == ["delay of power", "load on block"]
    said = [event for event in flight.events if event.kind is EventKind.LEARNED]
    assert [event.split()[:2] + event.split()[3:] for event in said] == [
        ["power", "is", "weaker", "than", "stated"]
    ]
    assert float(said[0].split()[2].rstrip("%")) == pytest.approx(28, abs=8)
    assert (np.abs(last.parameters - [1, 0.72, 1, 0, 0]) <= 4 * last.deviations).all()
    assert last.deviations[1] < 0.01
    assert last.backoff_parameters < 0.2 * max(each.backoff_parameters for each in flight.decisions)
    assert pickle.loads(pickle.dumps(said[0])).kind is EventKind.LEARNED


def test_an_actuator_that_lags_is_not_taken_for_a_weak_one():
    law = Controller(stock("motor"))
    late = build_plant(replace(law.scenario, simulation=Simulation(delay_s=0.03)))
    decisions = []
    for _ in range(60):
        decisions.append(law.step(late.measure()[0]))
        late.step(decisions[-1].u)
    learned = dict(zip(law.parameter_names, decisions[-1].parameters, strict=True))
    assert learned["delay of voltage"] == pytest.approx(0.03, abs=0.01)
    assert learned["voltage on speed"] == pytest.approx(1, abs=0.05)
    said = [event for decision in decisions for event in decision.events]
    assert any(re.fullmatch(r"voltage acts 0.0\d+ s later than stated", event) for event in said)


def test_an_exact_model_has_no_margin_for_its_parameters_but_still_takes_up_a_load():
    exact = stock("motor", model={"uncertainty": 0})
    flight = fly(exact, lambda x, u, t: motor()(x, u + 2 * (t >= 10), t), [-4, 0], 300)
    assert not any(decision.backoff_parameters.any() for decision in flight.decisions[:100])
    assert flight.decisions[-1].parameters == pytest.approx([0, 0.8], abs=0.05)
    assert flight.x[200:, 0].mean() == pytest.approx(-0.012, abs=0.008)


@pytest.mark.parametrize("gain", [0.3, 2, 3])
def test_a_plant_that_changes_far_past_its_uncertainty_is_relearned(gain):
    def orders(law, step):
        if step % 60 == 0:
            law.set_setpoint(angle=-1 - step // 60 % 2)

    flight = fly(
        stock("motor"),
        lambda x, u, t: motor(gain if t >= 5 else 1)(x, u, t),
        [-4, 0],
        360,
        orders=orders,
    )
    assert any(event.kind is EventKind.CHANGE for event in flight.events)
    assert flight.decisions[-1].parameters[2] == pytest.approx(gain, rel=0.1)
    assert flight.x[:, 0].max() < 0
    assert flight.x[-1, 0] == pytest.approx(-2, abs=0.05)


@pytest.mark.parametrize(
    ("scenario", "wrong"),
    [
        (stock("motor", initial={"mean": [-0.02, 0]}), {"noise_time_s": 2}),
        (stock("fan", initial={"mean": [200, 200]}), {}),
        (stock("fan", initial={"mean": [200, 200]}), {"noise_time_s": 5}),
    ],
    ids=["coloured", "white", "coloured-and-hidden"],
)
def test_a_long_rest_neither_winds_up_the_covariance_nor_lets_the_estimates_wander(scenario, wrong):
    law = Controller(scenario)
    batch, terms, early = law.batch(4), law.design.parameters.terms, []

    def note(step, y):
        if step == 500:
            early.append(batch.state.learned.theta)
        return y

    simulate(scenario, 3000, 4, batch=batch, sense=note, **wrong)
    learned = batch.state.learned
    assert np.abs(learned.theta[:, law.design.parameters.factors]).max() < 0.15
    assert np.abs(learned.theta - early[0])[:, :terms].max() < 0.05
    assert learned.covariance.diagonal(0, 1, 2)[:, :terms].max() < 0.25**2


def test_what_was_learned_long_ago_is_trusted_less():
    law = Controller(stock("motor"))
    weak = build_plant(replace(law.scenario, simulation=Simulation(gain=0.7)))
    for _ in range(60):
        weak.step((last := law.step(weak.measure()[0])).u)
    later = law.step(weak.measure()[0], missed=10**9)
    assert last.deviations[2] < 0.02
    assert later.deviations[2] == pytest.approx(0.2)
    assert later.parameters[2] == pytest.approx(last.parameters[2])


def test_a_restart_keeps_a_gain_that_has_doubled():
    first, second = Controller(stock("motor")), Controller(stock("motor"))
    strong = build_plant(replace(first.scenario, simulation=Simulation(gain=2)))
    for _ in range(100):
        strong.step(first.step(strong.measure()[0]).u)
    said = second.resume(json.loads(json.dumps(first.snapshot())), 5.0)
    second.set_setpoint(angle=-4)
    speeds = []
    for _ in range(50):
        strong.step(second.step(strong.measure()[0]).u)
        speeds.append(strong.state[0, 1])
    assert "took up what the law had learned" in said[0]
    assert -2.05 < min(speeds) < -1.9
    assert speeds[1] > -2


def test_a_plant_far_outside_a_limit_is_flagged_and_never_pushed_further():
    """A load holds it out, and the noise by then is so wide that the margins would excuse it."""
    options = {"setpoint": {"x1": 5}, "input": {"u1": {"min": 0, "max": 10}}}
    tank = plant(-0.1, 0.1, 1e-6, 1, 1, [0.9], [limit("x1", max=1)], **options)
    rng = np.random.default_rng(0)

    def rates(x, u, t):
        return [0.1 * (u[0] - x[0] + 2 * (60 < t < 90)) + 0.3 * rng.normal()]

    flight = fly(tank, rates, [0.9], 1200, substeps=1)
    outside = np.flatnonzero(flight.x[:-1, 0, 0] > 1.1) + 1
    assert len(outside) > 100
    assert flight.flagged[outside].all()
    assert not flight.u[outside].any()
    assert any(event.kind is EventKind.OUTSIDE for event in flight.events)


def test_a_change_of_set_point_or_limit_builds_no_matrices(monkeypatch):
    law = Controller(stock("motor"))
    truth = build_plant(law.scenario)
    monkeypatch.setattr(Planner, "__init__", lambda *_: pytest.fail("the plan was built again"))
    for step in range(120):
        if step == 40:
            law.set_setpoint(angle=-1)
            law.set_limit("speed", min=-0.5, risk=0.001)
        truth.step(law.step(truth.measure()[0]).u)
        assert truth.state[0, 1] > -0.5 or step < 40
    assert truth.state[0, 0] == pytest.approx(-1, abs=0.05)


def test_the_log_holds_the_estimates_and_each_back_off_by_cause(tmp_path):
    with Run(tmp_path / "run.mcap", stock("motor")) as run:
        run.steps(30)
    log = load_log(tmp_path / "run.mcap")
    steps, gain = log.steps, log.parameter_names.index("voltage on speed")
    assert (steps.parameters[0, gain], steps.deviations[0, gain]) == pytest.approx((1, 0.2))
    assert steps.deviations[-1, gain] < 0.03
    assert steps.backoff_parameters[0].min() > 0
    causes = steps.backoff_noise + steps.backoff_parameters + steps.backoff_adaptive
    assert causes == pytest.approx(steps.backoff)
