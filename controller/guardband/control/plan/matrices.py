"""The matrices for each cell of the lattice, built when first needed. The cache changes nothing."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from guardband.control.plan.lattice import Lattice, Mismatch
from guardband.control.plan.objective import Objective
from guardband.control.plan.planner import Planner
from guardband.control.plan.schedule import Bounds
from guardband.design.linearisation import Linearisation, linearise, varying
from guardband.design.offline import Design
from guardband.design.steady import Target
from guardband.model import Array, Counts
from guardband.model.problem import SetPoints

# The memory that the matrices of other linearisations may take, in numbers.
_KEPT_NUMBERS = 40_000_000


class Cell:
    """One linearisation, with what was last built on it."""

    def __init__(self, design: Design, linearisation: Linearisation) -> None:
        self._design, self.linearisation = design, linearisation
        self.mismatch = Mismatch(design, linearisation)
        self._planners: dict[bytes, Planner] = {}
        self._objectives: dict[tuple[bytes, bool], tuple[Target, Objective]] = {}

    def built(
        self, bounds: Bounds, setpoints: SetPoints, along: Array | None = None
    ) -> tuple[Planner, Objective]:
        """`along` holds one run's transitions between the knots, if far from this cell's."""
        design, own = self._design, self.linearisation
        if bounds.shape not in self._planners:
            self._planners = {bounds.shape: Planner(design, own, bounds.h)}
        key = (setpoints.rows.tobytes(), bool(setpoints.values.places))
        if key not in self._objectives:
            target = Target(own.model, design.task.cost, design.task.inputs, setpoints.rows)
            self._objectives = {key: (target, Objective(design, own, setpoints, target))}
        planner, (target, objective) = self._planners[bounds.shape], self._objectives[key]
        if along is not None:
            with suppress(np.linalg.LinAlgError):
                own = varying(design, own, along[:, :, : own.driven.shape[1]])
                planned = Planner(design, own, bounds.h, planner)
                return planned, Objective(design, own, setpoints, target, objective)
        return planner, objective


class Matrices:
    def __init__(self, design: Design) -> None:
        self._design, self._first = design, Cell(design, linearise(design))
        self.lattice = Lattice(design, self._first.mismatch)
        size = len(design.grid.times) * (design.model.n + design.model.m + len(design.owners))
        self._cells = lru_cache(max(2, _KEPT_NUMBERS // (4 * size**2)))(self._build)

    def at(self, cell: Counts) -> Cell:
        return self._cells(cell.tobytes()) if cell.any() else self._first

    def _build(self, cell: bytes) -> Cell:
        """Where the plant cannot be steered or observed, the first matrices have to serve."""
        try:
            transition = self.lattice.transition(np.frombuffer(cell, np.int64))
            return Cell(self._design, linearise(self._design, transition))
        except (ArithmeticError, ValueError):
            return self._first
