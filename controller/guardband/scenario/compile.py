"""A scenario as the numbers that the offline stage and the law work on."""

import numpy as np

from guardband.model.plant import Model, discretise
from guardband.model.problem import Goal, SetPoints, Task
from guardband.scenario.arrays import cost_arrays, input_bounds, model_arrays, signal_row
from guardband.scenario.limits import scenario_limits
from guardband.scenario.schema import Scenario


def compile_model(scenario: Scenario) -> Model:
    return discretise(model_arrays(scenario))


def compile_goal(scenario: Scenario) -> Goal:
    rows = [signal_row(scenario, {name: 1.0}) for name in scenario.setpoint]
    setpoints = SetPoints(
        list(scenario.setpoint),
        np.reshape(rows, (-1, len(scenario.model.states))),
        np.array(list(scenario.setpoint.values()), float),
    )
    return Goal(setpoints, scenario_limits(scenario))


def compile_task(scenario: Scenario) -> Task:
    return Task(
        cost_arrays(scenario),
        input_bounds(scenario),
        compile_goal(scenario),
        scenario.control.law,
        scenario.control.penalty or 0.0,
        scenario.sensor_timeout_s,
    )
