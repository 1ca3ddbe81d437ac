"""A scenario as the numbers that the offline stage and the law work on."""

import numpy as np

from guardband.model.plant import Model, discretise
from guardband.model.problem import Goal, Task
from guardband.scenario.arrays import cost_arrays, input_bounds, model_arrays, setpoint_arrays
from guardband.scenario.limits import scenario_limits
from guardband.scenario.names import with_aliases
from guardband.scenario.schema import Scenario
from guardband.scenario.sources import scenario_signals


def compile_model(scenario: Scenario) -> Model:
    return discretise(model_arrays(scenario))


def compile_goal(scenario: Scenario) -> Goal:
    within = scenario.recipe.within if scenario.recipe else {}
    bands = [
        min(within.get(each, np.inf) for each in with_aliases(scenario, [name]))
        for name in scenario.setpoint
    ]
    limits, caps = scenario_limits(scenario), scenario_limits(scenario, scenario.caps)
    return Goal(setpoint_arrays(scenario), limits, caps, np.array(bands))


def compile_task(scenario: Scenario) -> Task:
    return Task(
        cost_arrays(scenario),
        input_bounds(scenario),
        compile_goal(scenario),
        scenario.control.law,
        scenario.control.penalty or 0.0,
        scenario.sensor_timeout_s,
        scenario_signals(scenario),
    )
