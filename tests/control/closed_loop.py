"""Many runs of a controller against the simulator, which shares no mathematics with it."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.stats import binom

from guardband import Controller
from guardband.design.steady import reference
from guardband.scenario.compile import compile_model, compile_task
from guardband.scenario.limits import scenario_limits
from guardband.scenario.simulation import Simulation
from guardband.scenario.table import convert
from guardband_sim import build_plant


def holds_at_every_step(violated, risk):
    """No step of `violated` [step, run, limit] has more than chance allows."""
    counts = violated.sum(1)
    return binom.sf(counts - 1, violated.shape[1], risk).min() > 1e-3 / counts.size


@dataclass
class Trace:
    """Arrays are [step, run, ...]; x is the state after each step."""

    scenario: object
    x: np.ndarray
    u: np.ndarray
    infeasible: np.ndarray
    start: np.ndarray

    @property
    def violated(self):
        limits = scenario_limits(self.scenario)
        stage = limits.stage(np.arange(1, len(self.x) + 1))
        return np.einsum("kin,krn->kri", limits.h[stage], self.x) < limits.g[stage][:, None]

    @property
    def risk(self):
        limits = scenario_limits(self.scenario)
        return limits.risk[limits.stage(np.arange(1, len(self.x) + 1))]

    @property
    def cost(self):
        """The mean stage cost at each step."""
        return self.costs.mean(1)

    @property
    def costs(self):
        task = compile_task(self.scenario)
        Q, R = task.cost.Q, task.cost.R
        x_ref, u_ref = np.split(reference(compile_model(self.scenario), task), [len(Q)])
        dx, du = np.concatenate([self.start[None], self.x[:-1]]) - x_ref, self.u - u_ref
        return (dx @ Q * dx).sum(-1) + (du @ R * du).sum(-1)

    def holds_at_every_step(self, start=0):
        return holds_at_every_step(self.violated[start:], self.risk[start:])

    def settled_rate(self):
        """Each limit's rate over the second half, as a share of its risk."""
        half = len(self.x) // 2
        return self.violated[half:].mean((0, 1)) / self.risk[half:].mean(0)


def simulate(scenario, steps, runs, *, seed=0, batch=None, sense=None, **wrong):
    """`wrong` holds [simulation] keys; `sense(step, y)` may spoil the readings."""
    truth = replace(scenario, simulation=convert(wrong, Simulation))
    plant, batch = build_plant(truth, runs, seed), batch or Controller(scenario).batch(runs)
    x, u, infeasible, start = [], [], [], plant.state.copy()
    for step in range(steps):
        y = plant.measure()
        u.append(np.array(batch.step(sense(step, y) if sense else y)))
        plant.step(u[-1])
        x.append(plant.state.copy())
        infeasible.append(batch.infeasible.copy())
    return Trace(scenario, np.array(x), np.array(u), np.array(infeasible), start)
