"""Q and R for a task that leaves them out, as one with a price or a safety filter may.

The plan's own weights are then slight, so that they settle only what the price or the proposed
command leaves open. The feedback on the noise is as stiff as the input's range allows.
"""

from dataclasses import replace

import numpy as np

from guardband.design.feedback import input_sigmas, weighted_gain
from guardband.design.regulator import regulator
from guardband.design.spread import Noise, Spread
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.plant import Model
from guardband.model.problem import InputLimits, Task


def input_units(model: Model, inputs: InputLimits, tuning: Tuning) -> Array:
    """Half of each input's range. With no range, what moves the state by many σ in a step."""
    effect = np.abs(model.B + model.B_late) / (np.sqrt(np.diag(model.W))[:, None] + 1e-9)
    unbounded = tuning.unbounded_input / (effect.max(0) + 1e-30)
    return np.where(
        np.isfinite(inputs.high - inputs.low), (inputs.high - inputs.low) / 2, unbounded
    )


def completed(model: Model, task: Task, noise: Noise, tuning: Tuning) -> tuple[Task, Array | None]:
    """The task with all its weights, and the extra ones of the feedback if Q was left out."""
    cost, limits, n = task.cost, task.goal.limits, model.n
    if (cost.Q.any() and cost.R.any()) or not (task.law == "filter" or cost.price):
        return task, None
    unit, ticks = input_units(model, task.inputs, tuning), max(tuning.derived_response, model.delay)
    held = [model.B_held * unit]
    for _ in range(max(ticks, n) - 1):
        held.append(model.A_held @ held[-1] + held[0])
    responses = np.array(held)
    if cost.Q.any():
        moved = responses[:ticks, :n]
        effort = np.einsum("kij,il,klj->kj", moved, cost.Q, moved).max(0) / ticks**2
        R = np.diag(np.maximum(effort, 1e-9 * effort.max() + 1e-100) / unit**2)
        return replace(task, cost=replace(cost, R=R)), None

    def weight(rows: Array, within: int) -> Array:
        """That at which half the input's range, held so long, costs as much as it achieves."""
        reach = (np.linalg.norm(rows @ responses[:within], axis=2) ** 2).max(0)
        return np.where(reach > 0, float(np.diag(R) @ unit**2) / model.m / (reach + 1e-300), 0)

    R, h = cost.R if cost.R.any() else np.diag(unit**-2.0), limits.held[-1]
    on_limits, on_states = weight(h, ticks), weight(np.eye(n, n + model.m), len(held))
    Q = h[:, :n].T * on_limits @ h[:, :n] + tuning.slight_weight**0.5 * np.diag(on_states)
    cost = replace(
        cost,
        Q=tuning.slight_weight * Q,
        R=R,
        centre=model.stated.operating_point[:n],
        slight=True,
        nominal=not cost.R.any(),
    )
    gain, sigmas, trials = regulator(model, cost).K, input_sigmas(limits, tuning), []
    for relaxed in 4.0 ** np.arange(7):
        extra = np.pad(on_limits / relaxed, (0, 2 * model.m))
        gain = weighted_gain(model, cost, h, extra, gain)
        spread = Spread.of(model, noise, gain)
        used = np.append(spread.input / unit, spread.input_step / task.inputs.max_step)
        trials.append((max(sigmas * used.max(), tuning.derived_reserve), relaxed, extra))
    return replace(task, cost=cost), min(trials, key=lambda trial: trial[:2])[2]
