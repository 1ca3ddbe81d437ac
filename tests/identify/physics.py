"""Recordings of plants that are given by their physics, integrated with none of our code."""

import numpy as np
from scipy import signal

from guardband.identify.recording import Recording
from tests.identify.plants import switching


def run(rates, start, drives, period_s, noise, rng, substeps=4):
    """The state [row, state] under held drives [row, drive], by the midpoint rule."""
    x, states, h = np.array(start, float), [], period_s / substeps
    for u in drives:
        states.append(x)
        for _ in range(substeps):
            x = x + h * np.array(rates(x + h / 2 * np.array(rates(x, u)), u))
        x = x + noise * rng.standard_normal(len(x))
    return np.array(states)


def recorded(period_s, u, y, inputs, disturbances=()):
    u, y = np.column_stack(u), np.column_stack(y)
    outputs = ["T", "T2"][: y.shape[1]]
    time_s = period_s * np.arange(len(u))
    return Recording("test", inputs, outputs, time_s, u, y, disturbances=list(disturbances))


def oven(watts, load, leak, seed=0, rows=1500, start=(25, 25)):
    def rates(x, u):
        element, board = x
        across = 2 * (element - board) + 1.5e-9 * ((element + 273) ** 4 - (board + 273) ** 4)
        lost = leak * (board - 25) + 3e-9 * ((board + 273) ** 4 - 298**4)
        return [(watts * u / 100 - across) / 150, (across - lost) / load]

    rng = np.random.default_rng(seed)
    power = 70 * switching(rng, rows, 100)
    board = run(rates, start, power, 1, np.array([0.1, 0.01]), rng, 2)[:, 1]
    return recorded(1.0, [power], [board + 0.3 * rng.standard_normal(rows)], ["power"])


def weather(rows, rng):
    """Outdoor temperature and sun, every quarter of an hour."""
    turn = 2 * np.pi * np.arange(rows) / 96
    outdoor = 3 - 4 * np.cos(turn - 0.8) + signal.lfilter([0.2], [1, -0.995], rng.normal(size=rows))
    clear = np.repeat(rng.uniform(0.2, 1, rows // 96 + 1), 96)[:rows]
    return outdoor, clear * np.maximum(0, -600 * np.cos(turn) - 200)


def house_rates(leak, coupling, window):
    def rates(x, u):
        (air, walls), (heat, outdoor, sun) = x, u
        inward = coupling * (walls - air)
        gains = heat + window * sun + leak * (outdoor - air)
        return [(gains + inward) / 7200, (0.05 * (outdoor - walls) - inward) / 43200]

    return rates


def house(leak, coupling, window, seed=0, days=7):
    """Under an on/off thermostat that is set back at night."""
    rng, rates = np.random.default_rng(seed), house_rates(leak, coupling, window)
    x, heat, rows = [20, 19], 0, []
    for k, (outdoor, sun) in enumerate(zip(*weather(96 * days, rng), strict=True)):
        reading, wanted = x[0] + 0.05 * rng.normal(), 20.5 if 24 <= k % 96 < 92 else 17
        heat = 8 if reading < wanted - 0.5 else 0 if reading > wanted + 0.5 else heat
        rows.append([heat, outdoor, sun, reading])
        x = run(rates, x, [rows[-1][:3]] * 2, 900, np.array([0.1, 0.01]), rng)[1]
    *u, y = np.transpose(rows)
    return recorded(900.0, u, [y], ["heat"], ["outdoor", "sun"])
