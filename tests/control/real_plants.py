"""Closed loops on plants written as their own equations, which are not the scenario's model."""

from dataclasses import dataclass

import numpy as np

from guardband import Branch, Controller
from guardband.scenario.arrays import model_arrays


@dataclass
class Flight:
    """Arrays are [step, quantity, run]; x is the state after each step."""

    x: np.ndarray
    u: np.ndarray
    flagged: np.ndarray
    decisions: list

    @property
    def events(self):
        return [event for decision in self.decisions for event in decision.events]


def fly(
    scenario, rates, start, steps, *, runs=None, read=None, noise=None, orders=None, substeps=4
):
    """`rates(x, u, t)` acts on [quantity, run]. With no `runs`, one run goes through `step`.

    The noise is the scenario's, unless `noise` gives each state's σ a step.
    """
    stated, rng, law = model_arrays(scenario), np.random.default_rng(0), Controller(scenario)
    batch, dt = runs and law.batch(runs), scenario.period_s / substeps
    x = np.tile(np.array(start, float)[:, None], runs or 1)
    noise = np.sqrt(np.diag(stated.W)) if noise is None else np.array(noise)
    xs, us, flagged, decisions = [], [], [], []
    for step in range(steps):
        t = step * scenario.period_s
        y = np.array(read(x)) if read else stated.C @ x
        y = y + np.sqrt(np.diag(stated.V))[:, None] * rng.normal(size=y.shape)
        if batch:
            u = batch.step(y.T).T
            flagged.append(batch.infeasible)
        else:
            if orders:
                orders(law, step)
            decisions.append(law.step(y[:, 0]))
            u = decisions[-1].u[:, None]
            flagged.append([decisions[-1].branch is Branch.INFEASIBLE])
        for _ in range(substeps):
            x = x + dt * np.array(rates(x + dt / 2 * np.array(rates(x, u, t)), u, t))
        x = x + noise[:, None] * rng.normal(size=x.shape)
        xs.append(x)
        us.append(u)
    return Flight(np.array(xs), np.array(us), np.array(flagged), decisions)


def off_by_a_quarter(count, runs):
    """Factors on a plant's constants."""
    return 1 + np.random.default_rng(1).uniform(-0.25, 0.25, (count, runs))


def hot_end(off=(1, 1, 1, 1)):
    """From 300 s to 500 s a fan adds 40% to the heat loss."""

    def rates(x, u, t):
        loss = 0.08 * off[1] * (1.4 if 300 <= t < 500 else 1) * (x[0] - 22)
        return [(40 * off[0] * u[0] - loss) / (15 * off[2]), (x[0] - x[1]) / (5 * off[3])]

    return rates


def motor(gain=1.0, friction=1.0):
    return lambda x, u, t: [x[1], 0.4 * gain * u[0] - 0.5 * friction * x[1]]
