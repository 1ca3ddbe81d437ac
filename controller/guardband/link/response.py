"""The trip for a reading that does not answer the drive: a stuck or loose sensor, or a dead heater.

The parity relation gives the load, which is the drive that the reading does not show. A sound plant
has loads too, as when a door opens. So this trips only on the three things that a load does not do.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from guardband.link.parity import Relation, dot
from guardband.scenario.hardware import Trip

# Drives and loads are shares of the drive's span throughout.
_TOLERANCE = 0.1
# The plant may answer the drive this many times more or less than its model does.
_GAIN_RANGE = 2.0
# A reading stands still while its blocks' means are within this many times its noise of each other.
_STILL_STDS = 2.0
# A drive is full above this share of what it can be. Below the other, a reading shows none of it.
_FULL, _NOTHING = 0.9, 0.1
# Under the same drive, a load leaves at least this share of a reading's rise: it may triple a loss.
_LEAST_KEPT = 0.3
# How far back a growing load is followed. Over longer times it may be the weather.
_MEMORY_WINDOWS, _MEMORY_S = 5, 600.0
# A load may grow by this many tolerances. Beyond that, its growth must not be slow, which it is if
# this share of it, or so many tolerances, fell outside any one window.
_GROWTH_TOLERANCES, _SLOW_SHARE, _SLOW_TOLERANCES = 1.8, 0.4, 1.5


class Window(NamedTuple):
    """The parity relation over one window, and the reading at its end."""

    reading: float
    given: float
    shown: float
    # The drive that would keep the reading where it is.
    holding: float
    # How far the drive at the end may be from `given`, which is a mean over the window.
    doubt: float

    @property
    def load(self) -> float:
        return self.given - self.shown

    @property
    def moving(self) -> float:
        return self.shown - self.holding


class ResponseWatch:
    """Judges one reading."""

    def __init__(self, relation: Relation, trip: Trip, period_s: float) -> None:
        self.relation, self._trip, self._blocks = relation, trip, len(relation.on_readings)
        block_s = relation.block_ticks * period_s
        self.window_s = self._blocks * block_s
        memory = min(_MEMORY_WINDOWS * self._blocks, round(_MEMORY_S / block_s))
        self._memory = max(memory, self._blocks)
        self.reset()

    def reset(self) -> None:
        """The plant is taken to have stood still until now, with the safe input."""
        safe: Sequence[float] = [0.0] * len(self.relation.on_inputs)
        self._in_dead_time = deque([safe] * self.relation.delay_ticks)
        self._unread: list[Sequence[float]] = []
        self._block: list[tuple[float, ...]] = []
        self._inputs = [deque([0.0] * self._blocks, self._blocks) for _ in safe]
        self._readings = deque[float](maxlen=self._blocks)
        self._windows = deque[Window](maxlen=self._memory + 1)
        self._last: float | None = None
        self._ticks_unchanged = 0
        self._before_frozen: list[Window] = []
        self._quantum = math.inf
        self._tolerance = self._trip.tolerance or _TOLERANCE

    def update(self, applied: Sequence[float], reading: float | None) -> str | None:
        """Take one tick, with the inputs counted from their safe values. Gives what is wrong."""
        self._in_dead_time.append(applied)
        self._unread.append(self._in_dead_time.popleft())
        if reading is None:
            if len(self._unread) > self._blocks * self.relation.block_ticks:
                self.reset()
            return None
        last = reading if self._last is None else self._last
        unread, self._unread, self._last = self._unread, [], reading
        self._note_step(abs(reading - last), len(unread))
        symptom = None
        for count, inputs in enumerate(unread, 1):
            self._block.append((last + (reading - last) * count / len(unread), *inputs))
            if len(self._block) == self.relation.block_ticks:
                self._close_block()
                if len(self._windows) > self._blocks:
                    symptom = symptom or self._stuck() or self._fallen_off() or self._loosening()
        return symptom

    def _note_step(self, step: float, ticks: int) -> None:
        if step == 0:
            self._ticks_unchanged += ticks
            return
        self._ticks_unchanged, self._before_frozen = 0, []
        if step < self._quantum:
            # One step of a coarse sensor must not pass for a load.
            self._quantum, drive = step, step * sum(map(abs, self.relation.on_readings)) / 2
            self._tolerance = max(self._trip.tolerance or _TOLERANCE, drive)

    def _close_block(self) -> None:
        relation, ticks = self.relation, len(self._block)
        reading, *inputs = (sum(column) / ticks for column in zip(*self._block, strict=True))
        self._block.clear()
        self._readings.extend([reading] * (1 if self._readings else self._blocks))
        for history, value in zip(self._inputs, inputs, strict=True):
            history.append(value)
        given = sum(map(dot, relation.on_inputs, self._inputs))
        shown = dot(relation.on_readings, self._readings) - relation.offset
        holding = sum(relation.on_readings) * reading - relation.offset
        doubt = abs(dot(map(sum, relation.on_inputs), inputs) - given)
        if len(self._windows) < self._blocks:
            # Nobody saw the drive that brought the reading to where it first was.
            doubt = max(
                doubt, _GAIN_RANGE * abs(self._windows[0].shown if self._windows else shown)
            )
        self._windows.append(
            Window(reading, given, shown, 0.0 if relation.integrates else holding, doubt)
        )

    def _stuck(self) -> str | None:
        """A load does not cancel the drive so exactly that the reading stands still."""
        earlier, now = [self._windows[-1 - self._blocks]], self._windows[-1]
        spread = max(self._readings) - min(self._readings)
        if self._ticks_unchanged >= self._blocks * self.relation.block_ticks:
            # However long it stays frozen: the last window before that, and the first within it.
            earlier = self._before_frozen = self._before_frozen or [*earlier, now._replace(doubt=0)]
        # Short of full drive, it may be the controller that keeps a reading within its noise.
        elif not self._is_full(now) or spread > _STILL_STDS * self.relation.sensor_std:
            return None
        if all(
            min(max(abs(before.given), abs(now.given)), abs(_unanswered(before, now)))
            < self._tolerance
            for before in earlier
        ):
            return None
        return f"it has stood still at {now.reading:g} though the drive should have moved it"

    def _fallen_off(self) -> str | None:
        """A load does not take the whole of a drive that is full, or that held the reading up."""
        now, windows = self._windows[-1], self._windows
        side = math.copysign(1, now.given)
        if abs(now.given) < self._tolerance or any(
            side * windows[-1 - age].shown > _NOTHING * side * windows[-1 - age].given
            for age in range(self._blocks // 4 + 1)
        ):
            return None
        if self._is_full(now) and now.holding / now.given < _NOTHING:
            return f"it reads {now.reading:g} and shows nothing of full drive"
        for before in self._while_driven_no_harder(side):
            if side * before.given < self._tolerance:
                break
            held = side * before.holding
            if held > self._tolerance and side * now.holding < _LEAST_KEPT * held:
                return f"it went from {before.reading:g} to {now.reading:g} against the drive"
        return None

    def _loosening(self) -> str | None:
        """A load does not keep growing while the reading rests short of a limit that trips."""
        now, tolerance = self._windows[-1], self._tolerance
        side = math.copysign(1, now.holding)
        limit = self._trip.max if side * sum(self.relation.on_readings) > 0 else self._trip.min
        if limit is None or abs(now.holding) < tolerance or side * now.moving > tolerance / 2:
            return None
        loads, jump = [], 0.0
        for before in self._while_driven_no_harder(side):
            loads.append(side * before.load)
            jump = max(jump, loads[max(0, len(loads) - 1 - self._blocks)] - loads[-1])
            growth = loads[0] - loads[-1]
            if (
                growth - jump > min(_SLOW_SHARE * growth, _SLOW_TOLERANCES * tolerance)
                and abs(before.moving) < tolerance / 2
                and side * (now.holding - before.holding) < _NOTHING * tolerance
                and side * _unanswered(before, now) > _GROWTH_TOLERANCES * tolerance
            ):
                return (
                    f"it went from {before.reading:g} to {now.reading:g} while ever more of the "
                    "drive went unanswered"
                )
        return None

    def _while_driven_no_harder(self, side: float) -> Iterator[Window]:
        """The windows, newest first, back to when the drive was last turned down."""
        most = side * self._windows[-1].given + self._tolerance
        return takewhile(lambda each: side * each.given <= most, reversed(self._windows))

    def _is_full(self, window: Window) -> bool:
        full = self.relation.most if window.given > 0 else self.relation.least
        return abs(window.given) > _FULL * abs(full)


def _unanswered(before: Window, now: Window) -> float:
    """The change of load, less as much of it as an error in the model can explain."""
    given, shown = now.given - before.given, now.shown - before.shown
    low, high = sorted((given - shown * _GAIN_RANGE, given - shown / _GAIN_RANGE))
    slack = abs(now.holding - before.holding) + before.doubt
    return max(low - slack, 0.0) + min(high + slack, 0.0)
