"""Seeded plants of every kind, each with a population of true plants that are a quarter off."""

import os

import numpy as np
from scipy.linalg import expm

from guardband import Controller
from guardband.scenario.from_arrays import scenario_from_arrays

KINDS = ("stable", "integrating", "unstable", "non-minimum-phase", "multi-input")
SEEDS = range(int(os.environ.get("GUARDBAND_PLANTS", 3)))
RISK = 0.05


def matrices(kind, rng):
    """A and B in continuous time. The first state is the one that is controlled."""
    a, b, c, d = rng.uniform(0.5, 2, 4)
    if kind == "stable":
        return [[-a / 2, d, 0], [0, 0, 1], [0, -2 * b, -c]], [[0], [0], [2 * b]]
    if kind == "integrating":
        return [[0, 1, 0], [0, -a / 3, b], [0, 0, -3 * c]], [[0], [0], [3 * d]]
    if kind == "unstable":
        return [[0, 1], [a, -b / 2]], [[0], [2 * c]]
    if kind == "non-minimum-phase":
        return [[-a, 3 * a], [0, -b / 2]], [[-a * c / 2], [b / 2]]
    A = -np.diag([a, b, c]) + 0.25 * rng.uniform(-1, 1, (3, 3))
    return A, np.eye(3, 2) + rng.uniform(-0.4, 0.4, (3, 2))


def draw(kind, seed):
    """It starts at 0 and is asked for 1, where its limit lies. Odd seeds have noisy sensors."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    A, B = map(np.array, matrices(kind, rng))
    n, m = B.shape
    sensor = {"C": np.eye(n)[: max(n - 1, m)], "sensor_covariance": 1e-4} if seed % 2 else {}
    return scenario_from_arrays(
        A,
        B,
        time="continuous",
        Q=np.eye(n)[0] + 0.01,
        R=10 ** rng.uniform(-2, -0.5),
        noise_covariance=10 ** rng.uniform(-6, -4),
        delay_s=rng.choice([0, 0, 0.1]),
        initial={"mean": np.zeros(n), "covariance": 1e-6},
        setpoint={"x1": 1},
        input={f"u{i + 1}": {"min": -8, "max": 8} for i in range(m)},
        constraint=[{"terms": {"x1": 1}, "max": 1, "risk": RISK}],
        **sensor,
    )


def fly_population(scenario, runs, steps, seed=0):
    """States [step, run, state]. Each coefficient of each run is off by up to a quarter."""
    rng, law = np.random.default_rng(seed), Controller(scenario)
    stated, batch = law.design.model.stated, law.batch(runs)
    n, m = stated.B.shape
    rates = np.hstack([stated.A, stated.B]) * rng.uniform(0.75, 1.25, (runs, n, n + m))
    move = expm(np.pad(rates, ((0, 0), (0, m), (0, 0))) * stated.period_s)[:, :n]
    x, states = np.zeros((runs, n)), []
    in_transit = [np.zeros((runs, m))] * round(stated.delay_s / stated.period_s)
    for _ in range(steps):
        y = x @ stated.C.T + rng.normal(size=(runs, len(stated.C))) * np.sqrt(np.diag(stated.V))
        in_transit.append(batch.step(y))
        x = (move @ np.hstack([x, in_transit.pop(0)])[:, :, None])[:, :, 0]
        x = x + rng.normal(size=x.shape) * np.sqrt(np.diag(stated.W))
        states.append(x)
    return np.array(states), batch
