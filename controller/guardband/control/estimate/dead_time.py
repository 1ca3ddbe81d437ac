"""The state at the end of the dead time, from the estimate and the inputs still in transit."""

import numpy as np

from guardband.model import Array
from guardband.model.linear import extended, times
from guardband.model.parameters import Parameters


def ahead(found: Parameters, theta: Array, x: Array, inputs: Array, disturbances: Array) -> Array:
    """`inputs` is [run, tick, input], and begins a tick before `disturbances` does.

    For a linear model, neighbouring ticks are merged in pairs, so a thousand take ten products.
    """
    if inputs.shape[1] < 2:
        return x
    rest = extended(np.concatenate([inputs[:, :-1], inputs[:, 1:]], axis=2), disturbances)
    if found.curved:
        for each in rest.swapaxes(0, 1):
            after = found.expand(np.concatenate([x, each], axis=1), theta)[0]
            x = np.where(np.isfinite(after), after, x)
        return x
    transition = found.transition(np.concatenate([x, rest[:, 0]], axis=1), theta)
    A, pushes = transition[..., : x.shape[1]], rest @ transition[..., x.shape[1] :].mT
    pushes[:, 0] += times(A, x)
    while pushes.shape[1] > 1:
        if pushes.shape[1] % 2:
            pushes = np.concatenate([np.zeros_like(pushes[:, :1]), pushes], axis=1)
        pushes, A = pushes[:, ::2] @ A.mT + pushes[:, 1::2], A @ A
    return np.asarray(pushes[:, 0])


def regressors_in_transit(
    found: Parameters, theta: Array, x: Array, inputs: Array, disturbances: Array
) -> Array:
    """Their mean over the dead time, if there is one. `x` and `disturbances` are means already."""
    if inputs.shape[1] < 2:
        return np.zeros((len(x), 0))
    moves = np.concatenate([x, inputs[:, :-1].mean(1), inputs[:, 1:].mean(1)], axis=1)
    return found.expand(extended(moves, disturbances), theta)[1]
