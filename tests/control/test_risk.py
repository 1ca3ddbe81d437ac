"""The risk asked for is the risk delivered, when the model is right."""

import numpy as np
import pytest

from guardband import Controller
from tests.benchmarks.peers import TubeMpc
from tests.control.closed_loop import Trace, simulate
from tests.control.plants import INTEGRATOR, PLANTS, limit, plant, stock, within


@pytest.mark.parametrize("name", PLANTS)
def test_the_risk_holds_at_every_step(name):
    scenario, steps = PLANTS[name]
    trace = simulate(scenario, steps, min(300, 60_000 // steps + 30))
    assert trace.holds_at_every_step()
    assert (trace.settled_rate() < 1.5).all()


def with_the_published_noise(scenario, steps, runs):
    """The figures below were measured on these very draws, so they are compared in pairs."""
    law, rng = Controller(scenario), np.random.default_rng(0)
    model, batch, draws = law.design.model, law.batch(runs), []
    for _ in range(runs):
        w = rng.multivariate_normal(np.zeros(model.n), model.W, steps)
        v = rng.multivariate_normal(np.zeros(len(model.V)), model.V, steps)
        start = rng.multivariate_normal(model.stated.initial_mean, model.stated.initial_covariance)
        draws.append((w, v, start))
    w, v, start = map(np.array, zip(*draws, strict=True))
    x, u = [start], []
    for step in range(steps):
        u.append(batch.step(x[-1] @ model.C.T + v[:, step]))
        x.append(x[-1] @ model.A.T + u[-1] @ model.B.T + model.offset + w[:, step])
    return Trace(scenario, np.array(x[1:]), np.array(u), None, start)


@pytest.mark.parametrize(
    ("name", "steps", "runs", "whole", "settled"),
    [
        ("paper-quadrotor", 400, 150, 3.9625, 4.8491),
        ("planar-quadrotor", 200, 300, 2.0771, 0.094511),
        ("converter", 40, 1000, 28.735, 0.26994),
        ("motor", 120, 400, 25.642, 0.0076594),
        ("air-conditioner", 3000, 30, 0.10667, 0.0053205),
        ("heater", 4000, 20, 71.136, 0.011321),
        ("inverse-response", 600, 60, 0.084237, 0.013524),
    ],
)
@pytest.mark.parametrize(("uncertainty", "most"), [(0, (1.05, 1.05)), (0.2, (1.08, 1.3))])
def test_the_cost_is_near_the_best_published_laws(
    name, steps, runs, whole, settled, uncertainty, most
):
    """Those laws know that the model is right. The second case is the price of doubting it."""
    trace = with_the_published_noise(stock(name, model={"uncertainty": uncertainty}), steps, runs)
    assert trace.holds_at_every_step()
    assert trace.cost.mean() < most[0] * whole
    assert trace.cost[steps // 2 :].mean() < most[1] * settled


def test_the_risk_is_spent_and_not_wasted():
    assert simulate(stock("motor"), 400, 500).settled_rate()[0] == pytest.approx(1, abs=0.1)


def test_a_speed_limit_is_ridden_as_cheaply_as_by_tube_mpc():
    class Peer:
        tube, infeasible = TubeMpc(PLANTS["speed-limit"][0], 40), np.zeros(30, bool)

        def step(self, y):
            return [self.tube.step(each)[0] for each in y]

    ours, peer = (simulate(*PLANTS["speed-limit"], 30, batch=batch) for batch in (None, Peer()))
    assert ours.cost.mean() < 1.02 * peer.cost.mean()


@pytest.mark.parametrize(
    "stage",
    [
        {"max": -0.5},
        {"risk": 0.001},
        {"terms": {"angle": 1, "speed": 0.3}, "max": -0.3},
    ],
)
def test_a_limit_that_changes_is_met_from_its_first_step(stage):
    schedule = [{"at_s": 8, **stage}, {"at_s": 12, "max": 0, "risk": 0.1}]
    trace = simulate(
        stock("motor", constraint=[limit("angle", max=0, schedule=schedule)]), 160, 600
    )
    assert trace.holds_at_every_step()
    assert trace.violated[140:].mean() == pytest.approx(0.1, abs=0.03)


def test_a_limit_that_lasts_one_step_is_not_missed():
    pulse = [{"at_s": 9, "max": -1}, {"at_s": 9.1, "max": 0}]
    scenario = stock("motor", constraint=[limit("angle", max=0, schedule=pulse)])
    assert simulate(scenario, 120, 200).holds_at_every_step()


def corner(risk, **tables):
    """Two limits that bind at rest, one far dearer than the other, and one that never does."""
    sides = {"x1": {"min": 0}, "x2": {"min": 0}, "x3": {"max": 5}}
    rows = [{"name": name, "terms": {name: 1}, **side, **risk} for name, side in sides.items()]
    noise = [1e-2, 1e-4, 1e-3]
    return plant(0.9 * np.eye(3), np.eye(3), noise, 1, 1, [1, 1, 0], rows, "discrete", **tables)


def test_a_joint_risk_holds_and_is_shared_better_than_evenly():
    group = [{"name": "any", "constraints": ["x1", "x2", "x3"], "risk": 0.06}]
    shared, even = (
        simulate(s, 100, 1500) for s in (corner({}, joint=group), corner({"risk": 0.02}))
    )
    assert 0.05 < shared.violated.any(2)[50:].mean() < 0.063
    assert shared.cost[50:].mean() < 0.8 * even.cost[50:].mean()


def test_a_rows_own_risk_caps_its_share_of_a_joint_one():
    group = [{"name": "any", "constraints": ["x1", "x2", "x3"], "risk": 0.06}]
    trace = simulate(corner({"risk": 0.03}, joint=group), 100, 1500)
    assert trace.holds_at_every_step()
    assert trace.violated.any(2)[50:].mean() < 0.063


def test_a_joint_risk_goes_to_the_limit_that_is_ridden_on_the_way():
    band = {"name": "speed", "terms": {"x2": 1}, **within(1)}
    group = [{"name": "either", "constraints": ["speed"], "risk": 0.1}]
    scenario = plant(*INTEGRATOR, [1e-6, 4e-3], [1, 0.1], 1, [-12, 0], [band], joint=group)
    assert 0.085 < simulate(scenario, 60, 1500).violated.any(2)[20:].mean() < 0.105


@pytest.mark.parametrize("every", [3, 10])
def test_a_slow_sensor_widens_the_margin_and_the_risk_holds(every):
    scenario, _ = PLANTS["encoder-motor"]
    slow = simulate(scenario, 200, 400, sense=lambda k, y: y if k % every == 0 else y * np.nan)
    assert slow.holds_at_every_step()
    assert slow.settled_rate()[0] > 0.5


def test_with_no_noise_the_limit_is_reached_and_never_crossed():
    exact = stock("motor", model={"noise_covariance": 0}, initial={"covariance": 0})
    trace = simulate(exact, 150, 1)
    assert not trace.violated.any()
    assert trace.x[-1, 0, 0] == pytest.approx(0, abs=1e-4)


def test_a_slow_plant_needs_only_a_small_programme():
    grid = Controller(stock("heater")).design.grid
    assert sum(grid.spans) > 2000
    assert len(grid.knots) <= 30


def test_a_limit_that_is_lifted_later_is_ridden_as_closely_until_then():
    lifted = [limit("angle", max=0, schedule=[{"at_s": 60, "max": 1e9}]), limit("speed", max=2)]
    trace = simulate(stock("motor", constraint=lifted), 200, 300)
    assert trace.settled_rate()[0] == pytest.approx(1, abs=0.2)


def test_a_current_limit_that_caps_the_braking_holds_too():
    servo = [[0, 1, 0], [0, -10, 5e4], [0, -50, -2000]], [[0], [0], [1000]]
    rows = [limit("x3", 0.01, **within(2)), limit("x1", 0.01, max=1)]
    options = {"rate_hz": 5000, "setpoint": {"x1": 1}, "input": {"u1": within(24)}, "spread": 0}
    scenario = plant(*servo, [0, 1e-2, 1e-5], [1e4, 1e-3, 0], 1e-2, [0, 0, 0], rows, **options)
    assert simulate(scenario, 50, 1000).holds_at_every_step()


def test_a_heater_and_a_cooler_reach_their_set_point_with_one_of_them_off():
    pair = {"u1": {"min": 0, "max": 100}, "u2": {"min": 0, "max": 100}}
    room = plant(-0.1, [[0.1, -0.15]], 1e-6, 1, 0.01, [0], [], setpoint={"x1": 30}, input=pair)
    trace = simulate(room, 400, 1)
    assert [*trace.x[-1, 0], *trace.u[-1, 0]] == pytest.approx([30, 30, 0], abs=0.1)
