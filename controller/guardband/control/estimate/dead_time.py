"""The state at the end of the dead time, from the estimate and the inputs still in transit."""

import numpy as np

from guardband.model import Array
from guardband.model.linear import times
from guardband.model.parameters import Parameters


def ahead(transition: Array, x: Array, inputs: Array) -> Array:
    """`transition` acts on (x, older input, newer input, 1), and `inputs` is [run, tick, input].

    Neighbouring ticks are merged in pairs, so a thousand of them take ten products.
    """
    n, m = x.shape[1], inputs.shape[2]
    if inputs.shape[1] < 2:
        return x
    A, late, B = transition[..., :n], transition[..., n : n + m], transition[..., n + m : -1]
    pushes = inputs[:, :-1] @ late.mT + inputs[:, 1:] @ B.mT + transition[..., None, :, -1]
    pushes[:, 0] += times(A, x)
    while pushes.shape[1] > 1:
        if pushes.shape[1] % 2:
            pushes = np.concatenate([np.zeros_like(pushes[:, :1]), pushes], axis=1)
        pushes, A = pushes[:, ::2] @ A.mT + pushes[:, 1::2], A @ A
    return np.asarray(pushes[:, 0])


def regressors_in_transit(parameters: Parameters, x: Array, x_ahead: Array, inputs: Array) -> Array:
    """Their mean over the dead time, if there is one."""
    if inputs.shape[1] < 2:
        return np.zeros((len(x), 0))
    z = [(x + x_ahead) / 2, inputs[:, :-1].mean(1), inputs[:, 1:].mean(1), np.ones((len(x), 1))]
    return np.asarray(np.concatenate(z, axis=1) @ parameters.regressors.T)
