"""The plant's model as its user stated it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from guardband.model import Array


@dataclass(frozen=True)
class StatedModel:
    """A, B and offset are rates of change when `continuous`. W and V are for one step."""

    states: list[str]
    inputs: list[str]
    outputs: list[str]
    period_s: float
    continuous: bool
    A: Array
    B: Array
    offset: Array
    delay_s: float
    uncertainty: float
    W: Array
    C: Array
    V: Array
    initial_mean: Array | None
    initial_covariance: Array | None

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models only if what was learned about one holds for the other."""
        names = (self.states, self.inputs, self.outputs, self.continuous)
        numbers: list[ArrayLike] = [
            self.period_s,
            self.delay_s,
            self.uncertainty,
            self.A,
            self.B,
            self.offset,
        ]
        flat = np.concatenate([np.ravel(each) for each in (*numbers, self.W, self.C, self.V)])
        return hashlib.sha256(repr((names, flat.tolist())).encode()).hexdigest()[:16]
