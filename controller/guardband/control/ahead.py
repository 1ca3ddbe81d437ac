"""One run's last plan, in its scenario's own names. Nothing here shapes a command."""

import numpy as np

from guardband.control.state import State
from guardband.control.step import Stepper
from guardband.model import Array
from guardband.wire.ahead import Ahead, Track

# Beside the plan's own checkpoints, which lie too far apart to show when a price changes.
_EVEN_POINTS = 64


@np.errstate(all="ignore")
def plan_ahead(stepper: Stepper, state: State) -> Ahead | None:
    """Up to the last knot. None unless the default law drives, with a reading to plan from."""
    design, goal, timeline = stepper.design, stepper.aim.goal, stepper.timeline
    if design.task.law != "default" or state.fresh or state.sensing.blind[0]:
        return None
    grid, model, limits, plan = design.grid, design.model, goal.limits, state.law.solution
    knots = np.array(grid.times[: grid.knots[-1] + 1])
    ticks = np.union1d(knots, np.linspace(0, knots[-1], _EVEN_POINTS).round())
    # The plan begins where the dead time ends, and the state's clocks stand at the next step.
    between = grid.interpolation(np.where(ticks < model.delay, np.nan, ticks - model.delay))
    x, u = np.split(between @ plan.path[0], [model.n], axis=1)
    sent = grid.interpolation(ticks + 1) @ plan.path[0, :, model.n :]
    signals = timeline.values(state.future, ticks - 1)[0]
    stage = limits.stage(state.tick + ticks - 1)
    g = limits.bounds(stage, signals)
    value = limits.signs * (limits.margins(stage, x, u, signals) + g)
    backoff = between @ np.vstack([plan.backoff_ahead[0, :1], plan.backoff_ahead[0]])
    setpoints = goal.setpoints
    return Ahead(
        (ticks * model.stated.period_s).tolist(),
        _tracks(limits.names, value=value, band=backoff, aim=limits.signs * g),
        _tracks(setpoints.names, value=x @ setpoints.rows.T, aim=setpoints.values.at(signals)),
        _tracks(model.stated.inputs, value=sent),
        _tracks(
            [each.name for each in design.task.signals],
            value=signals,
            band=timeline.deviations(state.future, ticks - 1)[0],
        ),
    )


def _tracks(names: list[str], **columns: Array) -> dict[str, Track]:
    return {
        name: Track(**{key: each[:, index].tolist() for key, each in columns.items()})
        for index, name in enumerate(names)
    }
