"""Small scenarios for the tests of plants and of verify."""

from importlib import resources

import numpy as np

from guardband.scenario import load_scenario, scenario_from_dict
from guardband.verify.sweep import with_values

EXAMPLES = resources.files("guardband.examples")


def example(name, **values):
    """A shipped example. In a key, `__` stands for a dot."""
    changes = {key.replace("__", "."): value for key, value in values.items()}
    return with_values(load_scenario(EXAMPLES / f"{name}.toml"), changes)


def scalar(A=0.0, B=1.0, noise=0.0, time="discrete", model=(), **tables):
    stated = {"time": time, "states": ["x"], "inputs": ["u"], "A": A, "B": [[B]]}
    return scenario_from_dict(
        {"model": stated | {"noise_covariance": noise, **dict(model)}} | tables
    )


def rig(plant, states, inputs=("u",), tables=(), **simulation):
    """Names only, as before a model has been fitted."""
    model = {"states": list(states), "inputs": list(inputs)}
    return scenario_from_dict(
        {"model": model, "simulation": {"plant": plant, **simulation}, **dict(tables)}
    )


def drive(plant, inputs):
    """The state [step, run, state] after each input."""
    states = []
    for u in inputs:
        plant.step(u)
        states.append(plant.state)
    return np.array(states)
