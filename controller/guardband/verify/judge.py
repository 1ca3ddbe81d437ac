"""From counts to bounds and verdicts.

Each wrong verdict has a probability of at most (1 - confidence) / 2. `violated` needs only one
lower bound to pass its risk, so that error is shared among all limits, rates and steps. `holds`
needs every upper bound, so it is wrong only if the truly worst one is, and nothing is shared.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from guardband.confidence import (
    Rate,
    binomial_bounds,
    mean_lower_bound,
    mean_upper_bound,
    sequential_bounds,
    verdict_of,
)
from guardband.model import Array, Counts, Flags
from guardband.model.problem import Limits
from guardband.verify.events import RunEvents
from guardband.verify.options import VerifyOptions
from guardband.verify.result import Finding
from guardband.verify.tally import Tally


def risks_by_step(limits: Limits, steps: int) -> Array:
    """The risk of each limit, then each joint group, after each step."""
    shared = np.tile([group.risk for group in limits.groups], (steps, 1))
    return np.hstack([limits.risk[limits.stage(np.arange(1, steps + 1))], shared])


@dataclass(frozen=True)
class Judge:
    limits: Limits
    events: RunEvents | None
    steps: int
    period_s: float
    options: VerifyOptions

    @cached_property
    def judged(self) -> Flags:
        """The steps that the user has not excused."""
        ends_s = (np.arange(1, self.steps + 1) * self.period_s).round(9)
        excused = [(start <= ends_s) & (ends_s <= end) for start, end in self.options.excuse]
        return np.asarray(~np.any([np.zeros(self.steps, bool), *excused], axis=0))

    @cached_property
    def least_risk(self) -> float | None:
        risks: list[float] = risks_by_step(self.limits, self.steps).min(axis=0).tolist()
        return min(risks + (self.events.risks if self.events else []), default=None)

    def settled(self, tally: Tally) -> bool:
        """A plant that runs away where no limit looks may be no more likely than a violation."""
        return tally.ranges.unsettled_runs <= tally.runs * (self.least_risk or 0)

    def findings(self, tally: Tally) -> list[Finding]:
        risks = risks_by_step(self.limits, self.steps)
        found = [self._limit(tally, column, risk) for column, risk in enumerate(risks.T)]
        return found + [self._budget(tally, index) for index in range(len(tally.events))]

    def _limit(self, tally: Tally, column: int, risks: Array) -> Finding:
        worst, step, over, within = self._worst_step(tally, tally.by_step[:, :, column], risks)
        long_run = self._long_run(tally, tally.by_settled_count[column])
        settled_risk = float(risks[self.steps // 2 :].mean())
        # A span may be longer than the second half, so its risk has no long-run rate.
        spanned = column < len(self.limits.names) and self.limits.over_steps[column] > 0
        if not spanned:
            over |= long_run.lower > settled_risk
        if not spanned and self.options.judge == "long-run":
            within = long_run.upper <= self._allowed * settled_risk
        return Finding(
            name=[*self.limits.names, *(group.name for group in self.limits.groups)][column],
            kind="span" if spanned else "limit" if column < len(self.limits.names) else "joint",
            risk=float(risks[step]),
            verdict=verdict_of(over, within),
            any_in_run=self._per_run(tally, tally.any_in_run[column], self._error),
            worst_step=worst,
            worst_at_s=round((step + 1) * self.period_s, 9),
            long_run=None if spanned else long_run,
        )

    def _budget(self, tally: Tally, index: int) -> Finding:
        assert self.events
        risk = self.events.risks[index]
        rate = self._per_run(tally, tally.events[index], self._shared_error(tally))
        verdict = verdict_of(rate.lower > risk, rate.upper <= self._allowed * risk)
        return Finding(self.events.names[index], "budget", risk, verdict, rate)

    def _worst_step(self, tally: Tally, sums: Array, risks: Array) -> tuple[Rate, int, bool, bool]:
        """Its rate, its index, whether some step is over its risk and whether all are within."""
        steps = np.flatnonzero(self.judged)
        steps = steps[np.sort(np.unique([*sums[:, steps], risks[steps]], True, axis=1)[1])]
        (counts, squares), risks = sums[:, steps], risks[steps]
        lower, upper = self._bounds(tally, counts, squares, self._shared_error(tally) / self.steps)
        over = bool((lower > risks).any())
        worst = ((lower if over else upper) / risks).argmax()
        rate = _rate(counts[worst] / max(tally.runs, 1), lower[worst], upper[worst])
        return rate, int(steps[worst]), over, bool((upper <= self._allowed * risks).all())

    def _long_run(self, tally: Tally, histogram: Counts) -> Rate:
        """Each run is one sample: its share of settled steps in violation."""
        shares, counts = np.linspace(0, 1, len(histogram)), histogram.astype(float)
        return _rate(
            shares @ counts / max(tally.runs, 1),
            mean_lower_bound(shares, counts, self._shared_error(tally)),
            mean_upper_bound(shares, counts, self._error),
        )

    def _per_run(self, tally: Tally, count: int, lower_error: float) -> Rate:
        return _rate(count / max(tally.runs, 1), *self._bounds(tally, count, count, lower_error))

    def _bounds(
        self, tally: Tally, sums: ArrayLike, squares: ArrayLike, lower_error: float
    ) -> tuple[Array, Array]:
        errors = lower_error, self._error
        if tally.runs == self.options.runs:
            return binomial_bounds(sums, tally.runs, errors)
        return sequential_bounds(sums, squares, tally.runs, errors)

    def _shared_error(self, tally: Tally) -> float:
        return self._error / (2 * len(tally.any_in_run) + len(tally.events))

    @property
    def _error(self) -> float:
        return (1 - self.options.confidence) / 2

    @property
    def _allowed(self) -> float:
        return 1 + self.options.tolerance


def _rate(*values: float | Array) -> Rate:
    return Rate(*map(float, values))
