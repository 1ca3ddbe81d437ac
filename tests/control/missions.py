"""Closed loops with signals or equations, on simulated plants that differ from the model."""

import tomllib
from dataclasses import dataclass

import numpy as np

from guardband import Controller
from guardband.examples import example_path
from guardband.scenario import scenario_from_dict
from guardband.scenario.compile import compile_goal
from guardband_sim import build_plant
from tests.control.closed_loop import holds_at_every_step


def scenario(text="", base=None, **tables):
    """From TOML, or from a shipped example. A table is merged in, and None removes one."""
    data = tomllib.loads(example_path(base).read_text(encoding="utf-8") if base else text)
    for key, table in tables.items():
        data[key] = data[key] | table if isinstance(table, dict) and key in data else table
    return scenario_from_dict({key: table for key, table in data.items() if table is not None})


@dataclass
class Mission:
    """Arrays are [step, run, ...], each after its step, but for the signals before it."""

    x: np.ndarray
    u: np.ndarray
    signals: np.ndarray
    margins: np.ndarray
    errors: np.ndarray
    flagged: np.ndarray
    risk: np.ndarray

    def holds(self):
        return holds_at_every_step(~(self.margins >= 0), self.risk)

    def rms(self, start=0):
        return np.sqrt((self.errors[start:] ** 2).sum(2).mean())


def run(stated, steps, runs, *, seed=0, propose=None, law=None):
    """`law(y, x, t)` stands in for the controller, and `propose(x, t)` feeds a filter."""
    plant, goal = build_plant(stated, runs, seed), compile_goal(stated)
    batch, rows = None if law else Controller(stated).batch(runs), []
    for step in range(steps):
        t, signals = step * stated.period_s, plant.signals
        if batch:
            u = batch.step(plant.measure(), propose and propose(plant.state, t))
        else:
            u = law(plant.measure(), plant.state, t)
        plant.step(u)
        x, after = plant.state.copy(), plant.signals
        margins = goal.limits.margins(goal.limits.stage(step + 1), x, u, after)
        errors = x @ goal.setpoints.rows.T - goal.setpoints.values.at(after)
        rows.append((x, u, signals, margins, errors, batch.infeasible if batch else False))
    return Mission(*map(np.array, zip(*rows, strict=True)), goal.limits.risk[-1])


def drive(law, steps, plant=None, before=None):
    """One run through `step`. `before(step)` may give orders."""
    plant, decisions = plant or build_plant(law.scenario), []
    for step in range(steps):
        if before:
            before(step)
        decisions.append(law.step(plant.measure()[0]))
        plant.step(decisions[-1].u)
    return decisions


def said(decisions):
    return [event for decision in decisions for event in decision.events]


ROOM = """
period_s = 60
[model]
time = "continuous"
states = ["room"]
inputs = ["heat"]
A = [[-2e-4]]
B = [[1e-3]]
disturbances = ["outdoor"]
E = [[2e-4]]
noise_per_second = 1e-5
[initial]
mean = [20]
[signal.outdoor]
points = [[0, 5]]
[setpoint]
room = 20
[cost]
Q = 1
R = 0.1
[input.heat]
min = 0
max = 8
[[constraint]]
name = "cold"
terms = { room = 1 }
min = 19
risk = 0.05
"""
