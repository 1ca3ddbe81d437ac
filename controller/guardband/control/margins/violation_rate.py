"""The feedback on the margins, for all that the model cannot express.

The noise is scaled by what the innovations show. On top of that, a limit's back-off widens while
its violations run above its risk, as in Gibbs and Candès, "Adaptive conformal inference under
distribution shift". It never falls below the stated model's.
"""

import numpy as np

from guardband.control.estimate.estimator import Sensed
from guardband.control.state import Adaptation, Runs
from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.design.statistics import Statistics, statistics
from guardband.model import Array, Flags


class MarginFeedback:
    """It writes the state's `Adaptation`. `stage` is that of the limits' schedule."""

    def __init__(self, design: Design) -> None:
        self._design, self._tuning = design, design.tuning
        # A change of the margin comes in at the loop's own pace, so that it jolts nothing.
        self._pending = (1 - 1 / design.response_steps) ** np.array(design.grid.times)[1:, None]
        self._h = design.task.goal.limits.held[0]
        self._statistics = statistics(design, self._h)

    def first(self, runs: int) -> Adaptation:
        surplus, widening = np.zeros((2, runs, len(self._h)))
        quantised, last_reading = np.zeros((2, runs, len(self._design.model.C)))
        return Adaptation(surplus, widening, quantised, last_reading, quantised.astype(np.int64))

    def _stated(self, h: Array) -> Statistics:
        if h.tobytes() != self._h.tobytes():
            self._h, self._statistics = h, statistics(self._design, h)
        return self._statistics

    def wanted(self, adaptation: Adaptation, aim: Aim, stage: int, noise: Array) -> Array:
        """Each back-off beyond the stated model's, in σ of its noise."""
        tuning, stated = self._tuning, self._stated(aim.goal.limits.held[stage])
        scale = np.sqrt(1 + (noise - 1) @ stated.sources.T)
        penalty = tuning.surplus_gain * np.maximum(adaptation.surplus - tuning.forgiven_surplus, 0)
        wanted = (scale - 1) * aim.z[stage] + scale * penalty
        wanted += adaptation.quantised @ stated.half_count.T / stated.sigma
        return np.asarray(wanted)

    def widening(self, adaptation: Adaptation, wanted: Array, runs: Runs) -> Array:
        """For runs about to plan: [run, checkpoint, limit], on its way to what is wanted."""
        gap = adaptation.widening[runs] - wanted[runs]
        ahead = wanted[runs, None] + gap[:, None] * self._pending
        adaptation.widening[runs] = ahead[:, 0]
        return np.asarray(ahead)

    def count(
        self,
        adaptation: Adaptation,
        aim: Aim,
        stage: int,
        margins: Array,
        backoff: Array,
        excused: Flags,
    ) -> None:
        """Add this step's violations. A run that is coming back from a surprise is excused."""
        tuning, stated = self._tuning, self._statistics
        # The estimate wanders less than the state, so it is held to a line further in.
        violated = margins < (1 - stated.visible) * backoff.sum(1)
        violated &= (stated.visible > tuning.least_visible) & ~excused[:, None]
        surplus = adaptation.surplus + (violated - aim.risk[stage]) / stated.burst
        adaptation.surplus = np.minimum(np.maximum(surplus, 0), tuning.most_surplus)

    def watch_for_quantiser(self, adaptation: Adaptation, sensed: Sensed) -> None:
        """A noisy sensor that repeats itself exactly is quantised.

        Its error is then an offset, which no averaging removes and no innovation shows.
        """
        if self._design.filter.exact:
            return
        enough, coming, going = self._tuning.quantised_after
        seen, level = sensed.seen, adaptation.quantised
        repeats = np.where(sensed.y == adaptation.last_reading, adaptation.repeats + 1, 0)
        adaptation.repeats = np.where(seen, repeats, adaptation.repeats)
        adaptation.last_reading = np.where(seen, sensed.y, adaptation.last_reading)
        change = np.where(repeats >= enough, (1 - level) / coming, -level / going)
        adaptation.quantised = np.where(seen, level + change, level)
