"""Recordings of plants whose truth is known, simulated by scipy with none of our code."""

from dataclasses import dataclass, field

import control
import numpy as np
from scipy import signal

FINE = 4  # dead times are whole numbers of quarter rows


def lags(*time_constants):
    return np.poly([-1 / tau for tau in time_constants]) * np.prod(time_constants)


def ringing(frequency, damping):
    return [1 / frequency**2, 2 * damping / frequency, 1]


def respond(numerator, denominator, delay, u):
    """From rest at zero, with each input held for one row."""
    fine = np.r_[np.zeros(round(delay * FINE)), np.repeat(u, FINE)][: FINE * len(u)]
    A, B, C, *_ = signal.cont2discrete(signal.tf2ss(numerator, denominator), 1 / FINE)
    poles, modes = np.linalg.eig(A)
    weights = (C @ modes)[0] * np.linalg.solve(modes, B)[:, 0]
    y = sum(signal.lfilter([0, w], [1, -p], fine + 0j) for w, p in zip(weights, poles, strict=True))
    return y.real[::FINE]


def switching(rng, rows, hold):
    return np.repeat(rng.integers(0, 2, rows // hold + 1), hold)[:rows].astype(float)


@dataclass
class Case:
    """`paths[output][input]` is (numerator, denominator, dead time), or None for no effect."""

    paths: list
    rows: int = 1500
    hold: int = 25
    noise: float = 0.03
    drift: tuple = (0.0, 0.0)  # standard deviation, and pole
    quantum: float = 0.0
    step_at: int | None = None
    skip: int = 0  # rows run before the recording starts
    feedback: tuple = ()  # proportional and integral gains
    centre: float = 0.0
    tolerance: float = 0.05
    dropped: list = field(default_factory=list)

    @property
    def gain(self):
        """For an integrator, the slope."""
        return np.array(
            [[p[0][-1] / (p[1][-1] or p[1][-2]) if p else 0 for p in row] for row in self.paths]
        )

    def record(self, seed=0):
        """Times, inputs [row, input] and outputs [row, output]."""
        rng, rows = np.random.default_rng(seed), self.rows + self.skip
        u = np.array([switching(rng, rows, self.hold) - self.centre for _ in self.paths[0]])
        if self.step_at is not None:
            u[:] = np.arange(rows) >= self.step_at
        size, pole = self.drift
        white = rng.standard_normal((2, len(self.paths), rows))
        y = signal.lfilter([size * np.sqrt(1 - pole**2)], [1, -pole], white[0])
        y += self.noise * white[1]
        if self.feedback:
            u = self._closed_loop(u[0], y[0])[None]
        for output, row in zip(y, self.paths, strict=True):
            output += 20 + sum(respond(*p, each) for p, each in zip(row, u, strict=True) if p)
        if self.quantum:
            y = np.round(y / self.quantum) * self.quantum
        kept = np.delete(np.arange(self.skip, rows), self.dropped)
        return kept.astype(float), u.T[kept], y.T[kept]

    def _closed_loop(self, setpoint, noise):
        pulse = respond(*self.paths[0][0], np.eye(1, len(noise))[0])
        u, total = np.zeros(len(noise)), 0.0
        for k in range(len(u)):
            error = setpoint[k] - noise[k] - pulse[1 : k + 1] @ u[:k][::-1]
            total += error
            u[k] = self.feedback[0] * error + self.feedback[1] * total
        return u


def single(numerator, denominator, delay=0, **options):
    return Case([[(numerator, denominator, delay)]], **options)


CASES = {
    "first order": single([2], lags(20)),
    "dead time": single([2], lags(20), 7.25),
    "long dead time": single([-1.5], lags(4), 90, hold=3),
    "faster than a row": single([3], lags(0.2), 2, hold=4),
    "two lags": single([2], lags(30, 8), 3),
    "four lags": single([1], lags(12, 11, 10, 9), 0, hold=40, noise=0.01),
    "stiff": single([150, 2], lags(150, 3), 1, rows=3000, hold=60),
    "inverse response": single([-30, 2], lags(25, 8), 2),
    "overshooting zero": single([80, 1], lags(25, 8), 4),
    "oscillating": single([1], ringing(0.3, 0.15), 5, hold=8),
    "barely damped": single([1], ringing(0.8, 0.02), 2, hold=3),
    "lag and resonance": single([1], np.polymul(lags(15), ringing(0.4, 0.05)), 3, hold=6),
    "integrating": single([0.05], [1, 0], 4, centre=0.5),
    "integrating with a lag": single([0.05], [10, 1, 0], 2, centre=0.5, skip=200),
    "integrating and drifting": single([0.05], [1, 0], 3, centre=0.5, drift=(1, 0.9999)),
    "coloured noise": single([2], lags(20), 5, drift=(0.2, 0.97), tolerance=0.12),
    "very noisy": single([2], lags(20), 5, noise=1, tolerance=0.15),
    "no noise": single([2], lags(30, 8), 3.5, noise=0, tolerance=0.001),
    "quantised": single([2], lags(40, 6), 3, noise=0.01, quantum=0.15, hold=60),
    "starts mid-run": single([2], lags(40), 30, skip=333, hold=10),
    "step": single([2], lags(60, 12), 6, step_at=40, rows=500),
    "step at the first row": single([2], lags(60), 11, step_at=0, rows=500),
    "step at the second row": single([2], lags(60), 11, step_at=1, rows=500),
    "ringing step": single([2], ringing(0.1, 0.2), 8, step_at=0, rows=400),
    "inverse step": single([-60, 2], lags(50, 15), 0, step_at=10, rows=500),
    "short": single([2], lags(5), 1, step_at=4, rows=40),
    "closed loop": single(
        [2], lags(20), 3, feedback=(1.2, 0.06), drift=(0.3, 0.98), hold=80, tolerance=0.15
    ),
    "closed loop, integrating": single([0.05], [1, 0], 2, feedback=(2, 0.02), drift=(0.2, 0.99)),
    "gaps": single([2], lags(20), 4, dropped=[*range(300, 420), *range(900, 960), 77, 1200]),
    "distillation column": Case(
        [
            [([12.8], lags(16.7), 1), ([-18.9], lags(21), 3)],
            [([6.6], lags(10.9), 7), ([-19.4], lags(14.4), 3)],
        ],
        noise=0.2,
    ),
    "one-way coupling": Case(
        [[([2], lags(30, 5), 2), None], [([0.5], lags(50), 20), ([1], ringing(0.2, 0.3), 2)]]
    ),
    "three inputs": Case([[([1], lags(5), 0), ([-2], lags(40), 12), ([0.7], lags(15), 30)]]),
    "two sensors": Case([[([2], lags(20), 1)], [([1], lags(20, 35), 6)]]),
}


def balanced(A, B, C, period_s, delay=0, rows=2000, noise=1e-3):
    """A plant that cannot be left alone, held by python-control's LQG while its input is shaken."""
    rng, size = np.random.default_rng(0), len(A)
    plant = control.ss(A, B, C, 0).sample(period_s)
    A, (B,), C = plant.A, plant.B.T, plant.C
    (K,) = control.dlqr(plant, C.T @ C, 0.05)[0]
    L = control.dlqe(A, plant.B, C, 0.01, noise**2 * np.eye(len(C)))[0]
    x, estimate, u, y = np.zeros(size), np.zeros(size), [0.0] * delay, []
    for k, shake in enumerate(2 * switching(rng, rows, 25) - 1):
        y.append(C @ x + noise * rng.standard_normal(len(C)))
        ahead = estimate
        for earlier in u[k:]:
            ahead = A @ ahead + B * earlier
        u.append(shake - K @ ahead)
        estimate = A @ estimate + B * u[k] + L @ (y[k] - C @ estimate)
        x = A @ x + B * (u[k] + 0.05 * rng.standard_normal())
    return period_s * np.arange(rows), np.array(u[delay:])[:, None], np.array(y)


def write_csv(path, time_s, u, y):
    """Columns t, u0, u1, ..., y0, y1, ...; gives the flags that name them."""
    inputs, outputs = names("u", u), names("y", y)
    header = ",".join(["t", *inputs, *outputs])
    np.savetxt(path, np.c_[time_s, u, y], "%.8g", ",", header=header, comments="")
    return ["--time=t", *(f"--input={n}" for n in inputs), *(f"--output={n}" for n in outputs)]


def names(letter, signals):
    return [f"{letter}{index}" for index in range(signals.shape[1])]
