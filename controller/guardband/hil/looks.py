"""Ends a run in lock-step as soon as its risks are decided."""

from collections.abc import Callable
from threading import Event
from typing import Any

import numpy as np

from guardband.confidence import overall
from guardband.control.decision import Decision
from guardband.controller import Controller
from guardband.hil.checks import Check
from guardband.interface import AnyController
from guardband.model import Array

# The lengths, in ticks, at which a run is judged. They share the verdict's chance of error.
LOOKS = tuple(6000 << n for n in range(5))


class Looking(Controller):
    """The same law. `judge` takes the signals at each tick so far, and the last tick's number."""

    def __init__(
        self, law: AnyController, judge: Callable[[Array, int], list[Check]], stop: Event
    ) -> None:
        super().__init__(law.scenario, law.gains())
        self._judge, self._stop = judge, stop
        self.decided: list[Check] | None = None

    def reset(self, tick: int = 0) -> None:
        super().reset(tick)
        self._first_tick, self._seen = tick, list[Array]()

    def step(self, *given: Any, missed: int = 0, **more: Any) -> Decision:
        decision = super().step(*given, missed=missed, **more)
        self._seen += [decision.signals] * (1 + missed)
        if len(self._seen) in LOOKS:
            checks = self._judge(np.array(self._seen), self._first_tick + len(self._seen) - 1)
            if overall(check.verdict for check in checks) != "undecided":
                self.decided = checks
                self._stop.set()
        return decision
