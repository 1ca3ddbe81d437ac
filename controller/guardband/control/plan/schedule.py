"""The limit that each checkpoint of the plan must clear."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.model import Array, Counts


@dataclass(frozen=True)
class Bounds:
    """h x >= g with z standard deviations of back-off, [checkpoint, limit] from the next step.

    h is on the held state, and g leaves out any signals.
    """

    h: Array
    g: Array
    z: Array
    own: Array  # g at the checkpoint itself
    ranks: Counts
    shape: bytes  # equal for two bounds only if their h is
    constant: bool  # no change of the schedule is in sight
    now: int  # the stage of the schedule that is in force


class Schedule:
    """A checkpoint answers for the steps up to its neighbours, so no limit slips between two."""

    def __init__(self, design: Design, aim: Aim) -> None:
        self._z, self._limits = aim.z, aim.goal.limits
        at = np.array(design.grid.times) + design.model.delay
        self._offsets = np.concatenate([at[:-1] + 1, at[2:] - 1, at[-1:], at[1:], [0]])
        self._turning = (self._limits.h != self._limits.h[0]).any((0, 2))
        self._good_for = range(0)

    def at(self, tick: int) -> Bounds:
        if tick not in self._good_for:
            limits, ticks = self._limits, self._offsets + tick
            stages = limits.stage(ticks)
            ends = np.append(limits.starts, 2**62)[stages + 1]
            self._good_for = range(tick, tick + int((ends - ticks).min()))
            first, last, own = stages[:-1].reshape(3, -1)
            g, z = (self._tightest(each, first, last) for each in (limits.fixed, self._z))
            there, h = np.where(self._turning, g, limits.fixed[own]), limits.held[last]
            shape, now = h[:, self._turning].tobytes(), int(stages[-1])
            self._bounds = Bounds(
                h, g, z, there, limits.ranks, shape, bool((stages == now).all()), now
            )
        return self._bounds

    def _tightest(self, values: Array, first: NDArray[np.intp], last: NDArray[np.intp]) -> Array:
        padded = np.vstack([values, values[-1:]])
        most = np.maximum.reduceat(padded, np.column_stack([first, last + 1]).ravel())[::2]
        return np.where(self._turning, values[last], most)
