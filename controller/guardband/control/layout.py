"""Where each quantity sits in the running state: a matrix with one column a run.

While no limit changes between active and inactive, a step is linear in these columns. So the
same matrices serve one run or thousands, and compose into a single product.
"""

from itertools import accumulate, pairwise

import numpy as np

from guardband.design.discrete import DiscreteModel
from guardband.model import Array


def consecutive(*sizes: int) -> list[slice]:
    return [slice(start, end) for start, end in pairwise([0, *accumulate(sizes)])]


class Layout:
    def __init__(self, model: DiscreteModel, limits: int, error: int) -> None:
        n, m, p = model.n, model.m, len(model.C)
        (
            self.estimate,
            self.inputs,  # oldest first, back to the one that is only now leaving the plant
            self.mean,  # μ, at the end of the dead time
            self.error,  # e: the held state's departure from μ that is due to noise (see `Spread`)
            self.bias,  # from here on, only the monitor writes
            self.widening,  # back-off beyond the stated model's, for each limit
            self.reserve,  # input that the far plan leaves for feedback: below max, then above min
            self.one,
            self.noise_scale,  # each innovation's width, over the stated one
        ) = consecutive(n, (model.delay + 2) * m, n, error, p, limits, 2 * m, 1, p)
        self.size = self.noise_scale.stop
        self.last_input = slice(self.inputs.stop - m, self.inputs.stop)
        self.planned = slice(self.last_input.start, self.one.stop)  # all that the plan reads

    def rows(self, part: slice) -> Array:
        """The matrix that picks this part out of the state."""
        return np.eye(part.stop - part.start, self.size, part.start)

    def push_input(self, state: Array, u: Array) -> None:
        start, m = self.inputs.start, len(u)
        state[start : self.last_input.start] = state[start + m : self.inputs.stop]
        state[self.last_input] = u
