"""Ends a run in lock-step as soon as its risks are decided."""

from collections.abc import Callable
from threading import Event
from typing import Any

from guardband.confidence import overall
from guardband.control.decision import Decision
from guardband.hil.checks import Check
from guardband.interface import AnyController

# The lengths, in ticks, at which a run is judged. They share the verdict's chance of error.
LOOKS = tuple(6000 << n for n in range(5))


class Looking:
    """Stands in for a controller. `judge` takes the ticks so far, and the last one's number."""

    def __init__(
        self, controller: AnyController, judge: Callable[[int, int], list[Check]], stop: Event
    ) -> None:
        self._controller, self._judge, self._stop = controller, judge, stop
        self._ticks = self._first = 0
        self.decided: list[Check] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)

    def reset(self, tick: int = 0) -> None:
        self._ticks, self._first = 0, tick
        self._controller.reset(tick)

    def step(self, *given: Any, missed: int = 0, **more: Any) -> Decision:
        self._ticks += 1 + missed
        if self._ticks in LOOKS:
            checks = self._judge(self._ticks, self._first + self._ticks - 1)
            if overall(check.verdict for check in checks) != "undecided":
                self.decided = checks
                self._stop.set()
        return self._controller.step(*given, missed=missed, **more)
