"""Least prediction error for one candidate: the linear parameters are projected out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import stdtrit

from guardband.identify.candidate import Candidate, Series, bounded
from guardband.identify.lags import Numbers, derivatives, shifted
from guardband.identify.residuals import Checks, check_residuals
from guardband.identify.whitening import past_terms, whiten
from guardband.model import Array

# An error this small beside the signal is rounding, and must not earn a model more poles.
EXACT_VARIANCE = 1e-8
FOLDS = 5
# Prediction one row ahead can ignore a model's slow error, so its free run counts as well, as
# much as this many further readings. That is too little to bias a fit under feedback.
_FREE_RUN_READINGS = 20
# The noise predictor has no past to work from in the first rows.
_WARM_UP = 2
# A step that lowers the loss by less than this ends the optimiser's work.
_LEAST_GAIN = 0.1


def solve(gram: Array, right: Array, ridge: float = 1e-13) -> Array:
    """Normal equations whose columns may differ in size by any factor, or be dependent."""
    size = np.sqrt(np.abs(np.diag(gram)))
    size[size == 0] = 1
    scaled = gram / size / size[:, None] + ridge * np.eye(len(gram))
    return np.asarray((np.linalg.solve(scaled, (right.T / size).T).T / size).T)


def regress(columns: Array, target: Array) -> Array:
    """The least-squares weights of [column, row]."""
    return solve(columns @ columns.T, columns @ target)


def jackknife(estimates: Array) -> Array:
    """Half of the 95% interval's half-width, from refits that each leave out one fold.

    It is the standard error, widened by Student's t for coming from so few of them.
    """
    freedom = len(estimates) - 1
    return np.asarray(stdtrit(freedom, 0.975) / 2 * np.sqrt(freedom) * estimates.std(0))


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
        self._readings = int(np.isfinite(series.y).sum())
        self.rows = self._usable_rows()
        self._terms = self._list_terms()
        self._steady = candidate.denominator[candidate.integrators]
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
            share = _FREE_RUN_READINGS / len(self.rows) / (1 + self.free_variance)
            self._balance = share * self.variance / self.free_variance

    @property
    def loss(self) -> float:
        """Twice the negative log-likelihood, but for a constant."""
        return float(len(self.errors) * np.log(self.variance) + self._free_run_loss)

    @property
    def _free_run_loss(self) -> float:
        """It levels off beyond the output's own variance, which an integrator's may far exceed."""
        return float(-_FREE_RUN_READINGS * np.log1p(1 / self.free_variance))

    def numerator(self, index: int) -> slice:
        """Where this input's coefficients stand in `linear`, from the constant up."""
        first = sum(self.candidate.terms[:index])
        return slice(first, first + self.candidate.terms[index])

    @property
    def gain(self) -> Array:
        """For each input, at steady state, or per row for each integrator."""
        inputs = range(len(self.series.u))
        return np.array([self.linear[self.numerator(i)][:1].sum() / self._steady for i in inputs])

    @property
    def gain_error(self) -> Array:
        """One standard error, from the curvature of the loss. The free run adds nothing to it."""
        ahead, slopes = self._jacobians[0], self._gain_slopes()
        spread = (slopes * solve(ahead @ ahead.T, slopes)).sum(0)
        return np.asarray(np.sqrt(self.variance * abs(spread)))

    @property
    def refitted_gains(self) -> Array:
        """[fold, input], each without one fifth of the record."""
        return np.asarray(self.gain + self._refits[0] @ self._gain_slopes())

    def nudged(self, share: float) -> Iterator[tuple[Numbers, Array]]:
        """The poles and linear coefficients, this small share of the way toward each refit."""
        poles, count = self.candidate.poles, len(self.linear)
        F = Polynomial(self.candidate.denominator[self.candidate.integrators :])
        for step in self._refits[0]:
            change = Polynomial(F.coef * np.r_[step[count : count + len(poles)], 0])
            # A repeated pole would move without bound.
            shift = -change(poles) / (poles * F.deriv()(poles) + 1e-300)
            moved = poles * (1 + share * shift / np.maximum(abs(shift), 1))
            yield np.r_[moved, [0] * self.candidate.integrators], self.linear + share * step[:count]

    def _gain_slopes(self) -> Array:
        slopes = np.zeros((len(self.gram), len(self.gain)))
        for index in self.candidate.acting:
            slopes[self.numerator(index).start, index] = 1 / self._steady
        if len(self.candidate.poles):
            slopes[len(self.linear)] = -self.gain
        return slopes

    def checks(self, u: Array) -> Checks:
        return check_residuals(self.errors, self.rows[_WARM_UP:], u, u[:, 0])

    @cached_property
    def _jacobians(self) -> tuple[Array, Array]:
        """[parameter, row], of the prediction and of the weighted free run.

        The parameters are the linear coefficients, the logs of F's, delays and noise weights.
        """
        slopes = self._slopes()
        by_weight = past_terms(self.residual, len(self.candidate.weights))
        ahead = np.r_[self._white[:-1], self._whitened(slopes), by_weight[:, _WARM_UP:]]
        return ahead, np.sqrt(self._balance) * np.r_[self._plain[:-1], slopes, 0 * by_weight]

    @cached_property
    def gram(self) -> Array:
        ahead, free = self._jacobians
        return np.asarray(ahead @ ahead.T + free @ free.T)

    @property
    def misfit(self) -> Array:
        """Both kinds of error, at a size whose sum of squares rises and falls with the loss."""
        return np.asarray(self._size * np.r_[self.errors, np.sqrt(self._balance) * self.residual])

    def misfit_slopes(self) -> Array:
        """By the nonlinear parameters, with the linear ones following (Kaufman's form)."""
        count, both = len(self.linear), np.hstack(self._jacobians)
        following = solve(self.gram[:count, :count], self.gram[:count, count:])
        return np.asarray(self._size * (following.T @ both[:count] - both[count:]).T)

    @property
    def _size(self) -> float:
        squares = self.errors @ self.errors + self._balance * self.residual @ self.residual
        return float(np.sqrt(np.exp(self.loss / len(self.errors)) / (squares + 1e-300)))

    @property
    def held_back_variance(self) -> float:
        return max(self._refits[1] / len(self.errors) + EXACT_VARIANCE, self.variance)

    @cached_property
    def _refits(self) -> tuple[Array, float]:
        """The Newton steps that refit to all but each fifth, and the squared error on those."""
        ahead, free = self._jacobians
        folds = zip(
            np.array_split(np.r_[ahead, [self.errors]], FOLDS, axis=1),
            np.array_split(np.r_[free, [np.sqrt(self._balance) * self.residual]], FOLDS, axis=1),
            strict=True,
        )
        products = np.array([(a @ a.T, a @ a.T + f @ f.T) for a, f in folds])
        whole, steps, total = products[:, 1].sum(0), [], 0.0
        for predicted, held in products:
            # Slightly damped, for a parameter that only the held rows show.
            steps.append(solve((1.02 * whole - held)[:-1, :-1], (whole - held)[:-1, -1], 1e-9))
            total += np.r_[-steps[-1], 1] @ predicted @ np.r_[-steps[-1], 1]
        return np.array(steps), total

    @cached_property
    def score(self) -> float:
        """The held-back error, with a charge for each freedom and doubt. Lower is better."""
        doubt = np.log(self._readings) * self.candidate.doubt(self.series)
        return self._charged(self.held_back_variance) + self._free_run_loss + float(doubt)

    @property
    def evidence(self) -> float:
        """The Bayesian information criterion of prediction alone. Higher is better."""
        # A search through dead times gains this much from noise alone.
        searched = 2 * np.log1p(self.candidate.delays[self.candidate.acting]).sum()
        return -self._charged(self.variance) - float(searched)

    def _charged(self, variance: float) -> float:
        freedoms, left_out = np.count_nonzero(np.diag(self.gram)), self._readings - len(self.rows)
        return float(
            self._readings * np.log(variance) + np.log(self._readings) * freedoms + 2 * left_out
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
        by_log = (by_pole * candidate.denominator[:-1, None])[candidate.integrators :]
        return self._kept(np.r_[by_log, by_delay])

    def _usable_rows(self) -> NDArray[np.intp]:
        usable = np.isfinite(self.series.y)
        for start in self.candidate.starts(self.series):
            usable[start : start + self.blind_rows] = False
        if usable.sum() < self._readings / 2:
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
        if candidate.integrators and candidate.rest is None:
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


def refine(fit: Fit, evaluations: int) -> Fit:
    """The nearest minimum of the loss, or the best on the way to it."""
    series, start = fit.series, fit.candidate
    lags, inputs = len(start.poles), len(start.delays)

    @lru_cache(maxsize=2)
    def moved(*step: float) -> Fit:
        if not any(step):
            return fit
        by_log, by_delay, by_weight = np.split(np.array(step), [lags, lags + inputs])
        poles = np.roots(np.poly(start.poles).real * np.exp(np.r_[0, by_log[::-1].clip(-50, 50)]))
        candidate = replace(
            start,
            poles=bounded(poles, len(series.y)),
            delays=np.clip(start.delays + by_delay * start.delayed, 0, series.longest_delay),
            weights=start.weights + by_weight,
        )
        return Fit(series, candidate, fit.blind_rows)

    # A dead time moves in proportion to the quickest lag, as the two trade off.
    scale = np.ones(lags + inputs + len(start.weights))
    scale[lags : lags + inputs] = 1 + 1 / abs(start.poles).max(initial=0.1)
    # A slight cost on each step keeps a parameter that has no effect where it is.
    tether = np.diag(1e-3 * np.linalg.norm(fit.misfit) / np.sqrt(len(fit.errors)) / scale)

    def slopes(step: Array) -> Array:
        at = moved(*step)
        jacobian = at.misfit_slopes()
        by_delay = jacobian[:, lags : lags + inputs]
        by_delay[:, (at.candidate.delays == 0) & (at.misfit @ by_delay > 0)] = 0
        return np.asarray(np.r_[jacobian, tether])

    step = least_squares(
        lambda step: np.r_[moved(*step).misfit, tether @ step],
        0 * scale,
        slopes,
        x_scale=scale,
        ftol=_LEAST_GAIN / len(fit.errors),
        gtol=1e-15,
        max_nfev=evaluations,
    ).x
    best = moved(*step)
    same_rows = best.blind_rows == best.candidate.blind_rows or not start.starts(series)
    return best if same_rows else Fit(series, best.candidate)
