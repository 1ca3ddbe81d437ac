"""The plant's model as its user stated it."""

import ast
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from guardband.model import Array
from guardband.model.equations import Equations

if TYPE_CHECKING:
    from guardband.model.symbolic import Curves


@dataclass(frozen=True)
class StatedModel:
    """A, B, E and offset are rates of change when `continuous`. W and V are for one step.

    Where there are `equations` or a `sensor`, the matrices are their slopes at `operating_point`.
    """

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
    measured: list[str]  # the signals that are read after the outputs
    disturbances: list[str]
    typical: Array  # their values, which `offset` takes in
    E: Array
    operating_point: Array  # (x, u)
    equations: Equations | None = None
    sensor: "Curves | None" = None

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models only if what was learned about one holds for the other."""
        names = (
            self.states,
            self.inputs,
            self.outputs,
            self.disturbances,
            self.measured,
            self.continuous,
        )
        numbers: list[ArrayLike] = [self.period_s, self.delay_s, self.uncertainty, self.W, self.V]
        texts: list[object] = []
        for equations, matrices in (
            (self.equations, [self.A, self.B, self.E, self.offset]),
            (self.sensor and self.sensor.equations, [self.C]),
        ):
            if equations:
                trees = [*equations.defined.values(), *equations.trees]
                texts += [equations.constants, *map(ast.unparse, trees)]
            else:
                numbers += matrices
        flat = np.concatenate([np.ravel(each) for each in numbers])
        return hashlib.sha256(repr((names, texts, flat.tolist())).encode()).hexdigest()[:16]
