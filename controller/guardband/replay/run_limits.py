"""How often one run broke each of its limits, and what that says of the stated risk."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.special import ndtr

from guardband.confidence import (
    TOLERANCE,
    Rate,
    RunningRates,
    Verdict,
    binomial_rate,
    verdict_of,
)
from guardband.design.spread import quantile
from guardband.model import Array, Flags
from guardband.policy.controller import budget_terms
from guardband.replay.loop_model import loop_model
from guardband.runlog.arrays import Steps
from guardband.runlog.records import Header
from guardband.scenario import Scenario
from guardband.scenario.limits import scenario_limits
from guardband.verify.excursions import Excursions

CONFIDENCE = 0.95
# A run of this many time constants shows its own correlation.
_MEMORIES_SEEN = 30


@dataclass(frozen=True)
class LimitResult:
    """Only what the law drove is judged. `outside` counts steps in any mode."""

    name: str
    risk: float | None
    violations: int
    judged: int
    rate: Rate
    verdict: Verdict
    outside: int
    least_margin: float
    least_at_s: float
    gross: bool  # it went too far outside for chance, however short the run
    unit: str  # what `violations` and `judged` count


@dataclass(frozen=True)
class Crossing:
    depth: float
    time_s: float
    mode: str


class RunLimits:
    """Margins about which no more is known than their names."""

    # What one judged trial is.
    unit = "step"
    # Whether the rates allow for the error of a state that is only estimated.
    estimated = False

    def __init__(self, names: list[str]) -> None:
        self.names = names
        # For each constraint, the row of each of its sides, and 1 for a min or -1 for a max.
        self.rows: dict[str, dict[int, int]] = {}
        self.latest_risk = np.full(len(names), np.nan)
        # For each limit, the standard deviation that the stated noise gives its margin.
        self.noise = np.full(len(names), np.nan)
        # By its row, the count of each limit whose risk is over a span.
        self._spans: dict[int, Windows] = {}
        self._judged = 0
        self._violations, self._outside = np.zeros((2, len(names)), int)
        self._least, self._least_at = np.full(len(names), np.inf), np.zeros(len(names))
        # For each limit, when the excursion in progress began; NaN if there is none.
        self.outside_since = np.full(len(names), np.nan)
        # For each limit, the worst crossing that the law is not judged on.
        self.undriven: dict[str, Crossing] = {}

    def add(self, scenario: Scenario, steps: Steps, driven: Flags) -> dict[str, Array]:
        """Count these steps, and give any signals to plot beside the margins."""
        self._note(steps.margins, steps, driven)
        return {}

    def results(self) -> list[LimitResult]:
        # The bounds of all the limits hold together.
        rates, risks = self._rates(1 - (1 - CONFIDENCE) / max(len(self.names), 1))
        gross = self._gross()
        counts = [(self._spans[i], 0) if i in self._spans else (self, i) for i in range(len(rates))]
        return [
            LimitResult(
                name=self.names[i],
                risk=None if np.isnan(risk) else risk,
                violations=int(counter._violations[column]),
                judged=counter._judged,
                rate=rate,
                verdict=verdict_of(
                    gross[i] or rate.lower > risk, rate.upper <= (1 + TOLERANCE) * risk
                ),
                outside=int(self._outside[i]),
                least_margin=float(self._least[i]),
                least_at_s=float(self._least_at[i]),
                gross=gross[i],
                unit=counter.unit,
            )
            for i, (rate, risk, (counter, column)) in enumerate(
                zip(rates, risks.tolist(), counts, strict=True)
            )
        ]

    def least(self, row: int) -> tuple[float, float]:
        """A limit's least margin, and its time."""
        return float(self._least[row]), float(self._least_at[row])

    def _rates(self, confidence: float) -> tuple[list[Rate], Array]:
        """Each limit's rate, and the risk to set it against."""
        return [Rate(0.0, 0.0, 1.0)] * len(self.names), self.latest_risk

    def _gross(self) -> list[bool]:
        return [False] * len(self.names)

    def _note(self, margins: Array, steps: Steps, driven: Flags) -> None:
        known, time_s = np.where(np.isnan(margins), np.inf, margins), steps.time_s
        self._outside += (known < 0).sum(axis=0)
        least = known.min(axis=0)
        lower = least < self._least
        self._least[lower] = least[lower]
        self._least_at[lower] = time_s[known.argmin(axis=0)[lower]]
        # How many steps at the end are outside.
        trailing = np.logical_and.accumulate(known[::-1] < 0).sum(axis=0)
        began = np.append(time_s, np.nan)[len(steps) - trailing]
        goes_on = trailing == len(steps)
        self.outside_since = np.where(goes_on, np.fmin(self.outside_since, began), began)
        depths = np.where(driven[:, None], 0, -known)
        for column in np.flatnonzero(depths.max(axis=0) > 0):
            name, at = self.names[column], depths[:, column].argmax()
            if name not in self.undriven or depths[at, column] > self.undriven[name].depth:
                self.undriven[name] = Crossing(depths[at, column], time_s[at], steps.mode[at])


class StatedLimits(RunLimits):
    """A scenario's constraints, and then its joint groups, judged step by step."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self.stated = scenario, scenario_limits(scenario)
        super().__init__(self.stated.names + [group.name for group in self.stated.groups])
        signs = enumerate(map(int, self.stated.signs))
        for each in scenario.chance_constraints:
            self.rows[each.name] = dict(islice(signs, 2 - [each.min, each.max].count(None)))
        for row in np.flatnonzero(self.stated.over_steps).tolist():
            self._spans[row] = Windows([self.names[row]], int(self.stated.over_steps[row]), [0.0])
        self._loop = loop_model(scenario)
        self.estimated = bool(self._loop.error.any())
        self._running = RunningRates(len(self.names))
        self._excursions = Excursions(scenario, self.stated)
        self._risk_sum, self._expected = np.zeros((2, len(self.names)))

    def add(self, scenario: Scenario, steps: Steps, driven: Flags) -> dict[str, Array]:
        if scenario is not self._scenario:
            self._scenario, self.stated = scenario, scenario_limits(scenario)
        stated, stage = self.stated, self.stated.stage(steps.tick)
        shared = [np.full(len(steps), group.risk) for group in stated.groups]
        margins = self._with_groups(steps.margins)
        risk = np.column_stack([stated.risk[stage], *shared])
        self._note(margins, steps, driven)
        self.latest_risk = risk[-1]
        self.noise[: len(stated.names)] = self._noise(stage[-1], steps.backoff_noise[-1])
        self._judged += int(driven.sum())
        self._running.add(margins[driven])
        self._excursions.add(stated, steps.tick, steps.margins, driven)
        for row, windows in self._spans.items():
            windows.add(scenario, replace(steps, margins=steps.margins[:, [row]]), driven)
        self._risk_sum += risk[driven].sum(axis=0)
        self._violations += (margins[driven] < 0).sum(axis=0)
        if self.estimated:
            self._expected += self._chances(steps.margins[driven], stage[driven]).sum(axis=0)
        # In the units that the user wrote, whichever side the limit is on.
        signals = np.column_stack([steps.signals, steps.time_s])
        g = stated.bounds(stage, signals)
        # Not from the logged margin, which would jump if a viewer heard of a change late.
        value = g + stated.margins(stage, steps.estimate, steps.applied, signals)
        return {
            "limit": stated.signs * g,
            "guard": stated.signs * (g + steps.backoff),
            "value": stated.signs * value,
        }

    def _gross(self) -> list[bool]:
        return [depth is not None for depth in self._excursions.gross()]

    def _noise(self, stage: int, backoff: Array) -> Array:
        """Under plain LQR. Where that says nothing, as the law's own back-off implies."""
        sigma: Array = backoff / quantile(self.stated.step_risk[stage])
        if spread := self._excursions.spread:
            curved = np.isin(np.arange(len(sigma)), self.stated.curved)
            sigma = np.where(curved, sigma, spread.sigma(self.stated.held[stage]))
        return sigma

    def _with_groups(self, margins: Array) -> Array:
        least = [margins[:, group.rows].min(axis=1) for group in self.stated.groups]
        return np.column_stack([margins, *least])

    def _chances(self, margins: Array, stage: np.ndarray) -> Array:
        """That the true state is outside, given the estimate. A group's is at most the sum."""
        stages, index = np.unique(stage, return_inverse=True)
        h = self.stated.h[stages]
        spread = np.sqrt(np.maximum((h @ self._loop.error * h).sum(axis=2), 1e-200))[index]
        chances = np.nan_to_num(ndtr(-margins / spread))
        groups = [chances[:, group.rows].sum(axis=1).clip(max=1) for group in self.stated.groups]
        return np.column_stack([chances, *groups])

    def _rates(self, confidence: float) -> tuple[list[Rate], Array]:
        if not self._judged:
            return super()._rates(confidence)
        rates = [
            allow_for_memory(rate, self._judged, self._loop.memory, confidence)
            for rate in self._running.rates(confidence)
        ]
        if self.estimated:
            rates = list(map(_widened, rates, (self._expected / self._judged).tolist()))
        for row, windows in self._spans.items():
            [seen] = windows._rates(confidence)[0]
            # Crossings of the true state may have gone unseen. Boole's inequality bounds them.
            unseen = self._expected[row] / self._judged * self.stated.over_steps[row]
            rates[row] = Rate(seen.estimate, seen.lower, min(seen.upper + float(unseen), 1))
        return rates, self._risk_sum / self._judged


class Windows(RunLimits):
    """Budgets, or risks over a span. Each window that the law drove throughout is one trial."""

    unit = "window"

    def __init__(self, names: list[str], window: int, risks: list[float]) -> None:
        super().__init__(names)
        self.latest_risk, self._window = np.array(risks), window
        self._running = RunningRates(len(names))
        # The least margins of the window in progress, if it counts, and the last tick seen.
        self._open: Array | None = None
        self._last_tick = -1

    def add(self, scenario: Scenario, steps: Steps, driven: Flags) -> dict[str, Array]:
        self._note(steps.margins, steps, driven)
        # Each step answers for the ticks missed before it.
        first = steps.tick - steps.missed
        before = np.append(self._last_tick, steps.tick[:-1])
        joined = first == before + 1
        begins = steps.tick // self._window > (first - 1) // self._window
        starts = np.union1d(0, np.flatnonzero(begins | ~joined))
        for start, end in zip(starts, [*starts[1:], len(steps)], strict=True):
            if begins[start] or not joined[start]:
                self._close(counts=bool(joined[start]))
                self._open = np.full(len(self.names), np.inf) if begins[start] else None
            if self._open is not None:
                least = np.minimum(self._open, steps.margins[start:end].min(axis=0))
                self._open = least if driven[start:end].all() else None
            if (steps.tick[end - 1] + 1) % self._window == 0:
                self._close(counts=True)
        self._last_tick = int(steps.tick[-1])
        return {}

    def _close(self, counts: bool) -> None:
        least, self._open = self._open, None
        if counts and least is not None:
            self._judged += 1
            self._violations += least < 0
            self._running.add(least[None])

    def _rates(self, confidence: float) -> tuple[list[Rate], Array]:
        return self._running.rates(confidence), self.latest_risk


def run_limits(scenario: Scenario, header: Header) -> RunLimits:
    if scenario.control.law == "policy" and header.limit_names and header.gains:
        window, risks, _ = budget_terms(scenario, header.gains)
        if len(risks) == len(header.limit_names):
            return Windows(header.limit_names, window, risks)
    if header.limit_names and header.limit_names == scenario_limits(scenario).names:
        return StatedLimits(scenario)
    return RunLimits(header.limit_names)


def _widened(seen: Rate, expected: float) -> Rate:
    """An estimate is smoother than the truth, so counting its crossings alone would flatter."""
    shift = expected - seen.estimate
    return Rate(expected, max(seen.lower + min(shift, 0), 0), min(seen.upper + max(shift, 0), 1))


def allow_for_memory(rate: Rate, steps: int, memory: float, confidence: float) -> Rate:
    """A short run cannot show a slow mode, which then passes for a steady rate.

    Its bounds are no narrower than if the slowest mode made all of the noise.
    """
    if steps >= _MEMORIES_SEEN * memory:
        return rate
    worth = max(steps / (2 * memory - 1), 1)
    least = binomial_rate(rate.estimate * worth, worth, confidence)
    return Rate(rate.estimate, min(rate.lower, least.lower), max(rate.upper, least.upper))
