"""`Controller.step` beside hand-wired tube MPC and do-mpc, and `design` at 100 states."""

import gc
import importlib.util
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tomli_w

from guardband import Controller
from guardband.scenario import scenario_to_dict
from guardband_sim import build_plant
from tests.benchmarks.harness import Row, duration, interleave
from tests.benchmarks.peers import Tube, TubeMpc
from tests.control.plants import random_plant, stock
from tests.support import guardband


class DoMpc(Tube):
    """The same tube MPC in do-mpc, which wants one back-off for the whole horizon."""

    def __init__(self, scenario):
        super().__init__(scenario)
        warnings.filterwarnings("ignore", module="do_mpc|casadi")
        warnings.filterwarnings("ignore", category=FutureWarning)
        import do_mpc

        n, m = self.B.shape
        model = do_mpc.model.Model("discrete")
        x, u = model.set_variable("_x", "x", (n, 1)), model.set_variable("_u", "u", (m, 1))
        model.set_rhs("x", self.A @ x + self.B @ u)
        model.setup()
        self.mpc = mpc = do_mpc.controller.MPC(model)
        mpc.settings.n_horizon, mpc.settings.t_step = self.horizon, scenario.period_s
        mpc.settings.supress_ipopt_output()
        mpc.set_objective(mterm=x.T @ self.P @ x, lterm=x.T @ self.Q @ x + u.T @ self.R @ u)
        mpc.set_rterm(u=0)
        mpc.bounds["lower", "_u", "u"] = self.low - self.u_ref
        mpc.bounds["upper", "_u", "u"] = self.high - self.u_ref
        most = self.h @ self.x_ref - self.g - self.backoffs[-1]
        mpc.set_nl_cons("limits", -self.h @ x, most, soft_constraint=True, penalty_term_cons=1e4)
        mpc.setup()
        mpc.set_initial_guess()

    def step(self, x):
        return self.mpc.make_step(x - self.x_ref)[:, 0] + self.u_ref, self.h @ x - self.g


def step_times(scenario, peer, steps, pause_s=0.0, gust_every=0):
    """Seconds for each step of each, in turn, each closing the loop round a plant of its own."""
    ours = Controller(scenario)

    def our_step(y):
        decision = ours.step(y)
        return decision.u, decision.margins

    loops = [(our_step, build_plant(scenario)), (peer.step, build_plant(scenario))]
    times, rng = np.empty((steps, 2)), np.random.default_rng(0)
    gc.collect()
    gc.freeze()
    for k in range(steps):
        gust = 0
        if gust_every and k % gust_every == gust_every - 1:
            gust = 0.5 * rng.normal(size=len(scenario.outputs))
        for index, (step, plant) in enumerate(loops):
            y = (plant.state if index else plant.measure())[0] + gust
            if pause_s:
                time.sleep(pause_s)
            start = time.perf_counter()
            u, _ = step(y)
            times[k, index] = time.perf_counter() - start
            plant.step(u)
    return times


def beside(case, times, at_least=None):
    ours, peer = times
    target = f"≥ {at_least}x" if at_least else ""
    met = peer / ours >= at_least if at_least else None
    return Row(case, duration(ours), duration(peer), f"{peer / ours:.3g}x", target, met)


def run(quick):
    steps = 1000 if quick else 4000
    plants = {name: stock(name) for name in ("motor", "planar-quadrotor", "heater")}
    for n, m, limits in [(2, 1, 1), (12, 3, 6), (50, 5, 20), (100, 10, 50)]:
        plants[f"{n} states, {m} inputs, {limits} limits"] = random_plant(n, m, limits)
    rows = []
    for name, scenario in plants.items():
        times = step_times(scenario, TubeMpc(scenario), steps)
        rows.append(beside(f"mean, {name}, against daqp", times.mean(0), 2))
        rows.append(beside(f"99th percentile, {name}", np.percentile(times, 99, 0)))
    for name in ("motor", "planar-quadrotor"):
        scenario = plants[name]
        if importlib.util.find_spec("do_mpc"):
            times = step_times(scenario, DoMpc(scenario), steps // 8)
            rows.append(beside(f"mean, {name}, against do-mpc", times.mean(0), 300))
        times = step_times(scenario, TubeMpc(scenario), 150, 0.01 if quick else 0.1)
        rows.append(beside(f"mean after a sleep, {name}", times.mean(0), 2))
    large = plants["50 states, 5 inputs, 20 limits"]
    worst = step_times(large, TubeMpc(large), steps, gust_every=50).max(0)
    case = "worst, 50 states, 20 limits, with wild readings"
    rows.append(Row(case, *map(duration, worst), "", "< 10 ms", worst[0] < 0.01))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.toml"
        data = scenario_to_dict(plants["100 states, 10 inputs, 50 limits"])
        path.write_text(tomli_w.dumps(data), encoding="utf-8")
        (taken,) = interleave([lambda: guardband("design", path, check=True)], 1 if quick else 3)
    rows.append(
        Row("`design`, 100 states, 50 limits", duration(taken), "", "", "< 10 s", taken < 10)
    )
    return rows
