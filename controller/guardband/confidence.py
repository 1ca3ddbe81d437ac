"""Confidence bounds on rates. Each side is wrong with at most half of 1 - confidence."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

from guardband.model import Array

Verdict = Literal["holds", "violated", "undecided"]
# The most that a lower bound, and an upper one, may be likely to be wrong.
Errors = tuple[float, float]
# How far above its risk, as a share of it, a rate's upper bound may lie and still hold.
TOLERANCE = 0.25

# The shares of its wealth that each of a panel of bettors stakes on every sample.
_STAKES = 0.95 * 0.4 ** np.arange(12)
_BLOCKS = 64
# With violations in fewer blocks than this, their spread says too little about itself.
_ENOUGH_BLOCKS = 20


@dataclass(frozen=True)
class Rate:
    estimate: float
    lower: float
    upper: float


def verdict_of(over: bool, within: bool) -> Verdict:
    """`over`: the lower bound passes the risk. `within`: the upper one is inside the tolerance."""
    return "violated" if over else "holds" if within else "undecided"


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return verdict_of("violated" in found, "undecided" not in found)


def binomial_bounds(count: ArrayLike, trials: float, errors: Errors) -> tuple[Array, Array]:
    """Clopper and Pearson's exact bounds."""
    hits = np.asarray(count, float)
    misses = trials - hits
    lower = np.where(hits > 0, betaincinv(hits, misses + 1, errors[0]), 0.0)
    upper = np.where(misses > 0, 1 - betaincinv(misses, hits + 1, errors[1]), 1.0)
    return lower, upper


def binomial_rate(count: float, trials: float, confidence: float = 0.95) -> Rate:
    """For a number of independent trials that was fixed beforehand."""
    lower, upper = binomial_bounds(count, trials, ((1 - confidence) / 2,) * 2)
    return Rate(count / trials if trials else 0.0, float(lower), float(upper))


def mean_lower_bound(values: Array, counts: Array, error: float) -> Array:
    """A lower bound on the mean of independent samples in [0, 1], from histograms [..., value].

    It is valid for any distribution, however often one looks and whenever one stops.
    Bettors wager that each sample beats a candidate mean; if that is the true mean the game is
    fair, and by Ville's inequality their wealth passes 1/error with probability `error` at most.
    """
    seen = counts.reshape(-1, counts.shape[-1]).any(axis=0)
    values, counts = values[..., seen], counts[..., seen]
    needed = np.log(len(_STAKES) / error)
    high = (counts * values).sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1)
    low: Array = np.zeros_like(high)
    for _ in range(36):
        mean = (low + high) / 2
        returns = values[..., None, :] / np.maximum(mean, 1e-300)[..., None, None] - 1
        log_wealth = (np.log1p(_STAKES[:, None] * returns) * counts[..., None, :]).sum(axis=-1)
        too_low = np.logaddexp.reduce(log_wealth, axis=-1) > needed
        low, high = np.where(too_low, mean, low), np.where(too_low, high, mean)
    return low


def mean_upper_bound(values: Array, counts: Array, error: float) -> Array:
    """The mirror image of `mean_lower_bound`."""
    return 1 - mean_lower_bound(1 - values, counts, error)


def sequential_bounds(
    sums: ArrayLike, squares: ArrayLike, trials: float, errors: Errors
) -> tuple[Array, Array]:
    """Those two bounds, from the sum of the samples and that of their squares.

    The bettors' log wealth has a positive third derivative in each sample. So of all samples with
    these sums it is least for those that are 0 or one other value, so their bound holds for all.
    """

    def lower(sums: Array, squares: Array, error: float) -> Array:
        value = np.clip(squares / np.maximum(sums, 1e-300), sums / max(trials, 1), 1)
        hits = sums / np.maximum(value, 1e-300)
        return mean_lower_bound(
            np.stack([0 * value, value], -1), np.stack([trials - hits, hits], -1), error
        )

    sums, squares = np.asarray(sums, float), np.asarray(squares, float)
    mirrored = lower(trials - sums, trials - 2 * sums + squares, errors[1])
    return lower(sums, squares, errors[0]), 1 - mirrored


class RunningRates:
    """Violation rates along one run, whose steps are correlated, in constant memory.

    The run is cut into 32 to 64 blocks, and the spread between blocks gives the number of
    independent steps that it is worth. The bounds are the binomial ones for that number.
    They assume that the loop's memory is short beside the run.
    """

    def __init__(self, limits: int) -> None:
        # Judged steps, violations, and the margin's sum and sum of squares, by block and limit.
        self._sums = np.zeros((4, _BLOCKS, limits))
        self._block_steps, self._steps = 1, 0

    def add(self, margins: ArrayLike) -> None:
        """Margins [step, limit]: negative is a violation, and NaN a step that is not judged."""
        values = np.asarray(margins, float)
        if not values.size:
            return
        judged = np.isfinite(values)
        values = np.where(judged, values, 0.0).clip(-1e100, 1e100)
        used = judged.any(axis=1)
        terms = np.array([judged, values < 0, values, values * values])[:, used]
        first, self._steps = self._steps, self._steps + terms.shape[1]
        while self._steps > _BLOCKS * self._block_steps:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums = np.concatenate([merged, np.zeros_like(merged)], axis=1)
            self._block_steps *= 2
        if self._steps > first:
            blocks = np.arange(first, self._steps) // self._block_steps
            starts = np.flatnonzero(np.diff(blocks, prepend=-1))
            self._sums[:, blocks[starts]] += np.add.reduceat(terms, starts, axis=1)

    def rates(self, confidence: float = 0.95) -> list[Rate]:
        return [_rate_of_blocks(sums, confidence) for sums in self._sums.transpose(2, 0, 1)]


def _rate_of_blocks(sums: Array, confidence: float) -> Rate:
    steps, violations, margins, squares = sums[:, sums[0] > 0]
    if len(steps) < 2:
        return Rate(float(violations.sum() / max(steps.sum(), 1)), 0.0, 1.0)
    worth = _independent_steps(steps, violations, violations, confidence)
    if worth is None or min(np.count_nonzero(violations), sum(violations < steps)) < _ENOUGH_BLOCKS:
        # Few events cannot show how they cluster, but the margin's own memory bounds it.
        by_margin = _independent_steps(steps, margins, squares, confidence) or len(steps)
        worth = min(worth or by_margin, by_margin)
    rate = float(violations.sum() / steps.sum())
    bounds = binomial_rate(rate * worth, worth, confidence)
    return Rate(rate, bounds.lower, bounds.upper)


def _independent_steps(
    steps: Array, sums: Array, squares: Array, confidence: float
) -> float | None:
    """How many independent samples would give a signal's mean as well; None if it is constant."""
    total, blocks = steps.sum(), len(steps)
    mean = sums.sum() / total
    variance = squares.sum() / total - mean**2
    if variance <= 1e-12 * mean**2:
        return None
    surplus = sums - mean * steps
    spread = surplus @ surplus
    if not spread:
        return float(total)
    # Neighbouring blocks that resemble each other were too short, and count for less.
    # A short series understates its correlation by about the second term.
    correlation = surplus[1:] @ surplus[:-1] / spread
    correlation = np.clip(correlation + (1 + 3 * correlation) / blocks, 0, 1 - 2 / (blocks + 1))
    discount = (1 - correlation) / (1 + correlation)
    level = (1 + confidence) / 2
    uncertainty = (ndtri(level) / stdtrit(max(1, (blocks - 1) * discount), level)) ** 2
    worth = variance * total**2 / spread * (blocks - 1) / blocks * discount
    return float(min(worth, total) * uncertainty)
