"""Recomputed decisions set against logged ones."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.decision import Branch, Decision
from guardband.model import Array
from guardband.runlog.arrays import scalars, vectors
from guardband.runlog.records import Step

# Another processor or BLAS rounds differently. Values agree to this share of their signal's size.
TOLERANCE = 1e-6
# A signal that has been nothing but rounding noise is judged against the largest one.
NOISE = 1e-12
# `saturated` is left out: it says only whether u is at a limit, which rounding can tip.
FLAG_FIELDS = ("branch", "fault")
BRANCH_NAMES = {branch.value: branch.name.lower() for branch in Branch}


@dataclass(frozen=True)
class Difference:
    step: int
    tick: int
    time_s: float
    field: str
    name: str
    logged: float | str
    recomputed: float | str


@dataclass
class Comparison:
    """`names` gives the fields to compare, each with the names of its items."""

    names: dict[str, list[str]]
    steps: int = 0
    mismatches: int = 0
    first: Difference | None = None
    # For each input, the largest difference in the command and the sum of their squares.
    largest: Array = field(init=False)
    squares: Array = field(init=False)

    def __post_init__(self) -> None:
        self.largest, self.squares = np.zeros((2, len(self.names["u"])))
        self._sizes = {key: np.zeros(len(items)) for key, items in self.names.items()}

    @np.errstate(all="ignore")
    def add(self, records: list[Step], decisions: list[Decision]) -> None:
        pairs = {key: self._pair(key, records, decisions) for key in self.names}
        for key, (logged, _) in pairs.items():
            self._sizes[key] = np.fmax(self._sizes[key], np.fmax.reduce(np.abs(logged)))
        if "psi" in self._sizes:
            # ψ is a difference of these, and is all but zero while the plant rests on a limit.
            sizes = [self._sizes[key] for key in ("psi", "margins", "backoff")]
            self._sizes["psi"] = np.fmax.reduce(sizes)
        floor = NOISE * max(size.max(initial=0.0) for size in self._sizes.values())
        differs = {key: self._differs(key, *pair, floor) for key, pair in pairs.items()}
        wrong = np.hstack(list(differs.values())).any(axis=1)
        if wrong.any() and not self.first:
            row = int(wrong.argmax())
            key = next(key for key in differs if differs[key][row].any())
            item = int(differs[key][row].argmax())
            was, now = (_readable(key, side[row, item]) for side in pairs[key])
            record, name = records[row], self.names[key][item]
            self.first = Difference(
                self.steps + row, record.tick, record.time_s, key, name, was, now
            )
        gap = np.nan_to_num(np.abs(pairs["u"][0] - pairs["u"][1]))
        self.largest = np.maximum(self.largest, gap.max(axis=0))
        self.squares += (gap * gap).sum(axis=0)
        self.steps += len(records)
        self.mismatches += int(wrong.sum())

    def _pair(
        self, key: str, records: list[Step], decisions: list[Decision]
    ) -> tuple[Array, Array]:
        values: list[Any] = list(map(attrgetter(key), decisions))
        if key in FLAG_FIELDS:
            return scalars(records, key).astype(float)[:, None], np.array(values, float)[:, None]
        logged = vectors(records, key, len(self.names[key]))
        return logged, np.concatenate(values).reshape(logged.shape)

    def _differs(self, key: str, logged: Array, now: Array, floor: float) -> NDArray[np.bool_]:
        allowed = 0.0 if key in FLAG_FIELDS else TOLERANCE * self._sizes[key] + floor
        # The log writes anything that is not finite as null.
        same = (np.abs(logged - now) <= allowed) | (np.isnan(logged) & ~np.isfinite(now))
        return np.asarray(~same)


def _readable(key: str, value: float) -> float | str:
    if key == "branch":
        return BRANCH_NAMES.get(int(value), "none")
    return str(bool(value)).lower() if key in FLAG_FIELDS else float(value)
