"""When a noisy sensor and the estimate disagree, which of the two to believe.

Surprises are in standard deviations. Runs share the filter's covariance, so whatever would change
that goes by the majority.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array

# Past this an innovation is not noise: once in 26 million is.
GATE = 5.5
# A reading this far out is believed only when the next one agrees.
_GLITCH = 4 * GATE
# While the filter is finding the state, this much shows that it has not yet.
_STILL_OFF = 3.5
# It has found it when its variances are within this factor of steady, or have stopped falling.
_FOUND, _BLIND = 4.0, 1e300
_JUMP_TICKS, _TICKS_A_JUMP = 60, 500


def median(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _most(flags: NDArray[np.bool_]) -> bool:
    return 2 * int(np.count_nonzero(flags)) > len(flags)


@dataclass
class Suspicion:
    suspect: NDArray[np.bool_]  # the runs whose last reading was past the gate
    unproven: int = 0  # readings after a start for which a surprise is the estimate's fault
    vagueness: float = 0.0  # while groping, the filter's at the last reading; otherwise 0
    jump_until: int = 0
    next_jump: int = 0
    jumped: bool = False  # at this tick

    @property
    def alerted(self) -> bool:
        return _most(self.suspect)

    @property
    def groping(self) -> bool:
        """The filter is still finding the state, so its corrections are not noise."""
        return self.vagueness > 0

    def jumped_lately(self, tick: int) -> bool:
        return tick < self.next_jump

    def blames_estimate(self, tick: int) -> bool:
        return self.unproven > 0 or tick < self.jump_until

    def glitches(self, surprise: Array) -> NDArray[np.bool_]:
        """The runs whose reading is to be ignored."""
        ignored: NDArray[np.bool_] = (surprise > _GLITCH) & ~self.suspect
        self.suspect = surprise > GATE
        return ignored

    def look_for_a_jump(self, surprise: Array, tick: int, unstable: bool) -> None:
        """Now and then only: jump after jump is a wrong model, which the monitor has to see."""
        # An unstable plant with a wrong gain needs its slow filter, so only a leap counts there.
        confirmed = _most(self.suspect & (surprise > (_GLITCH if unstable else GATE)))
        if confirmed and not (self.blames_estimate(tick) or self.jumped_lately(tick)):
            self.jump_until, self.next_jump = tick + _JUMP_TICKS, tick + _TICKS_A_JUMP
            self.jumped = True

    def widening(self, surprise: Array) -> float:
        """By how many times its variances the estimate, being blamed, is to be doubted."""
        typical = median(surprise)
        if typical <= (_STILL_OFF if self.groping else GATE):
            return 0.0
        self.start_groping()
        self.suspect[:] = False
        return typical**2

    def start_groping(self) -> None:
        self.vagueness = _BLIND

    def note_progress(self, vagueness: float) -> None:
        self.vagueness = vagueness * (_FOUND < vagueness < 0.99 * self.vagueness)

    def clear(self) -> None:
        self.vagueness, self.jump_until = 0.0, 0

    def snapshot(self) -> list[Any]:
        return [self.suspect, self.unproven, self.vagueness, self.jump_until, self.next_jump]

    def restore(self, saved: list[Any]) -> None:
        self.suspect[:], self.unproven, self.vagueness, self.jump_until, self.next_jump = saved
