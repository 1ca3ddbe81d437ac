"""Least prediction error for one candidate: Levenberg-Marquardt with variable projection."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from guardband.identify.candidate import Candidate, Series, bounded
from guardband.identify.lags import derivatives, shifted
from guardband.identify.whitening import past_terms, whiten
from guardband.model import Array

# An error this small beside the signal is rounding, and must not earn a model more poles.
EXACT_VARIANCE = 1e-8
_FOLDS = 5
# Prediction one row ahead can ignore a model's slow error, so its free run counts as well, as
# much as this many further readings. That is too little to bias a fit under feedback.
_FREE_RUN_READINGS = 20
# The noise predictor has no past to work from in the first rows.
_WARM_UP = 2


def solve(gram: Array, right: Array, ridge: float = 1e-13) -> Array:
    """Normal equations whose columns may differ in size by any factor, or be dependent."""
    size = np.sqrt(np.abs(np.diag(gram)))
    size[size == 0] = 1
    scaled = gram / size / size[:, None] + ridge * np.eye(len(gram))
    return np.asarray((np.linalg.solve(scaled, (right.T / size).T).T / size).T)


def regress(columns: Array, target: Array) -> Array:
    """The least-squares weights of [column, row]."""
    return solve(columns @ columns.T, columns @ target)


@dataclass(frozen=True)
class _Term:
    """One regressor: s^power / F of a channel, from a row on."""

    channel: int
    power: int
    start: int = 0


class Fit:
    """A candidate with its best linear coefficients: numerators, transients, then the offset."""

    def __init__(self, series: Series, candidate: Candidate, blind_rows: int | None = None) -> None:
        self.series, self.candidate = series, candidate
        self.blind_rows = candidate.blind_rows if blind_rows is None else blind_rows
        self.rows = self._usable_rows()
        self._terms = self._list_terms()
        self._twice = self._filter_twice()
        self._once = np.tensordot(
            _products(candidate.denominator, candidate.order + 1), self._twice, 1
        )
        columns = [self._column(self._once[t.power], t) for t in self._terms]
        self._plain = self._kept(np.array([*columns, np.ones(len(series.y)), series.y]))
        self._white = self._whitened(self._plain)
        plain, white = self._plain @ self._plain.T, self._white @ self._white.T
        self._balance = 1.0
        for _ in range(3 if len(candidate.weights) else 1):
            gram = white + self._balance * plain
            self.linear = solve(gram[:-1, :-1], gram[:-1, -1])
            # The free run's error on `rows`, and the error of prediction one reading ahead.
            self.residual = np.r_[-self.linear, 1] @ self._plain
            self.errors = np.r_[-self.linear, 1] @ self._white
            self.variance, self.free_variance = _variance(self.errors), _variance(self.residual)
            self._balance = _FREE_RUN_READINGS / len(self.rows) * self.variance / self.free_variance

    @property
    def loss(self) -> float:
        """Twice the negative log-likelihood, but for a constant."""
        free_run = _FREE_RUN_READINGS * np.log(self.free_variance)
        return float(len(self.errors) * np.log(self.variance) + free_run)

    def numerator(self, index: int) -> slice:
        """Where this input's coefficients stand in `linear`, from the constant up."""
        first = sum(self.candidate.terms[:index])
        return slice(first, first + self.candidate.terms[index])

    @cached_property
    def _folds(self) -> tuple[Array, Array]:
        """For each fifth of the record, the products of the Jacobian's columns and the error.

        First for the prediction error alone, then with the free run's share.
        """
        slopes = self._slopes()
        by_weight = past_terms(self.residual, len(self.candidate.weights))[:, _WARM_UP:]
        white = np.concatenate([self._white[:-1], self._whitened(slopes), by_weight, [self.errors]])
        ahead = np.array([part @ part.T for part in np.array_split(white, _FOLDS, axis=1)])
        plain = np.concatenate([self._plain[:-1], slopes, [self.residual]])
        free = np.array([part @ part.T for part in np.array_split(plain, _FOLDS, axis=1)])
        gap = [len(plain) - 1] * len(by_weight)
        return ahead, ahead + self._balance * np.insert(np.insert(free, gap, 0, 1), gap, 0, 2)

    @property
    def gram(self) -> Array:
        """By linear coefficients, the logs of F's coefficients, delays and noise weights."""
        return np.asarray(self._folds[1].sum(0)[:-1, :-1])

    @property
    def gradient(self) -> Array:
        return np.asarray(self._folds[1].sum(0)[:-1, -1])

    @cached_property
    def held_back_variance(self) -> float:
        """The error on each fifth of the record, after a Newton step that refits to the rest."""
        total = 0.0
        for ahead, held in zip(*self._folds, strict=True):
            # Slightly damped, for a parameter that only the held rows show.
            step = solve(1.02 * self.gram - held[:-1, :-1], self.gradient - held[:-1, -1], 1e-9)
            total += np.r_[-step, 1] @ ahead @ np.r_[-step, 1]
        return max(total / len(self.errors) + EXACT_VARIANCE, self.variance)

    @property
    def score(self) -> float:
        """Lower is better."""
        return float(self.prediction_score + _FREE_RUN_READINGS * np.log(self.free_variance))

    @cached_property
    def prediction_score(self) -> float:
        """The held-back error, with a charge for each freedom and each row left out."""
        readings = int(np.isfinite(self.series.y).sum())
        return float(
            readings * np.log(self.held_back_variance)
            + np.log(readings) * np.count_nonzero(np.diag(self.gram))
            + np.log(readings) * self.candidate.doubt(len(self.series.y))
            + 2 * (readings - len(self.rows))
        )

    def _slopes(self) -> Array:
        """The free run's derivatives by the logs of F's coefficients and by the delays."""
        candidate = self.candidate
        by_pole = np.zeros((candidate.order, len(self.series.y)))
        by_delay = np.zeros((len(candidate.terms), len(self.series.y)))
        for term, weight in zip(self._terms, self.linear, strict=False):
            powers = self._twice[term.power : term.power + candidate.order]
            by_pole -= weight * self._column(powers, term)
            if term.channel >= 0 and candidate.delayed:
                rate = self._column(self._once[term.power + 1], term)
                by_delay[candidate.acting[term.channel]] -= weight * rate
        return self._kept(np.r_[by_pole * candidate.denominator[:-1, None], by_delay])

    def _usable_rows(self) -> NDArray[np.intp]:
        usable = np.isfinite(self.series.y)
        for start in self.candidate.starts(self.series):
            usable[start : start + self.blind_rows] = False
        if usable.sum() < np.isfinite(self.series.y).sum() / 2:
            self.blind_rows //= 2
            return self._usable_rows()
        return np.flatnonzero(usable)

    def _list_terms(self) -> list[_Term]:
        """Channel -1 is a unit step, whose derivatives span the free responses."""
        candidate = self.candidate
        terms = [
            _Term(channel, power)
            for channel, index in enumerate(candidate.acting)
            for power in range(candidate.terms[index])
        ]
        for start in candidate.starts(self.series):
            terms += [_Term(-1, k + 1, start + self.blind_rows) for k in range(candidate.order)]
        if candidate.integrating and candidate.rest is None:
            terms.append(_Term(-1, 0))  # the ramp of an input that is off its balance
        return terms

    def _filter_twice(self) -> Array:
        """s^k / F² gives both the regressors and their derivatives by F's coefficients."""
        candidate, series = self.candidate, self.series
        signals = (series.u - candidate.level(series)[:, None])[candidate.acting]
        signals, delays = np.pad(signals, ((0, 0), (0, 1))), candidate.delays[candidate.acting]
        if candidate.starts(series):
            signals, delays = np.r_[signals, np.ones((1, signals.shape[1]))], np.r_[delays, 0]
        return derivatives(np.tile(candidate.all_poles, 2), signals, delays)

    @staticmethod
    def _column(filtered: Array, term: _Term) -> Array:
        if term.channel >= 0:
            return filtered[..., term.channel, :-1]
        return shifted(filtered[..., -1, 1:], term.start)

    def _kept(self, signals: Array) -> Array:
        return signals.take(self.rows, axis=1) if len(self.rows) < signals.shape[1] else signals

    def _whitened(self, signals: Array) -> Array:
        return whiten(signals, self.candidate.weights)[:, _WARM_UP:]


def _variance(errors: Array) -> float:
    return float(errors @ errors) / len(errors) + EXACT_VARIANCE


def _products(polynomial: Array, count: int) -> Array:
    """Row k holds the coefficients of s^k times the polynomial."""
    rows = np.zeros((count, len(polynomial) + count - 1))
    for power in range(count):
        rows[power, power : power + len(polynomial)] = polynomial
    return rows


def refine(fit: Fit, iterations: int, goal: float = np.inf) -> Fit:
    """Stops early once steps gain next to nothing, or too little to bring the loss to `goal`."""
    damping = 1e-3
    for done in range(iterations):
        trial = Fit(fit.series, _stepped(fit, damping), fit.blind_rows)
        gain = fit.loss - trial.loss
        if gain > 0:
            fit = trial
        if abs(gain) < 0.05 or damping > 1e3 or (done and 0 < 10 * gain < fit.loss - goal):
            break
        damping = damping / 8 if gain > 0 else max(damping * 12, 0.03)
    if fit.blind_rows != fit.candidate.blind_rows and fit.candidate.starts(fit.series):
        return Fit(fit.series, fit.candidate)
    return fit


def _stepped(fit: Fit, damping: float) -> Candidate:
    candidate, linear, order = fit.candidate, len(fit.linear), fit.candidate.order
    across = fit.gram[:linear, linear:]
    curvature = fit.gram[linear:, linear:] - across.T @ solve(fit.gram[:linear, :linear], across)
    gradient = fit.gradient[linear:]
    delays = slice(order, order + len(candidate.delays))
    step = solve(curvature, gradient, damping)
    free = np.ones(len(step))
    free[delays] = (candidate.delays > 0) | (step[delays] > 0)
    if not free.all():
        step = solve(curvature * free * free[:, None], gradient * free, damping)
    step /= max(1.0, abs(step[:order]).max() / 1.5)
    denominator = candidate.denominator * np.exp(np.r_[step[:order], 0])
    poles = np.roots(denominator[int(candidate.integrating) :][::-1])
    return replace(
        candidate,
        poles=bounded(poles, len(fit.series.y)),
        delays=np.clip(candidate.delays + step[delays], 0, fit.series.longest_delay),
        weights=candidate.weights + step[delays.stop :],
    )
