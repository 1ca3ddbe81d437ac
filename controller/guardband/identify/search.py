"""The choice of order, zeros, dead times, start and noise model for one output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from guardband.identify.arx import arx_poles
from guardband.identify.candidate import MAX_ORDER, Candidate, Series, bounded
from guardband.identify.delays import with_best_delays
from guardband.identify.fitting import Fit, jackknife, refine, regress
from guardband.identify.whitening import past_terms, term_count
from guardband.model import Array

MAX_INTEGRATORS = 2
# Evaluations that the optimiser may spend on a start, and on a winner.
GLANCE, THOROUGH = 5, 30
# A free run is poor if it misses this share of the output's variance.
_POOR = 0.01
_ARX_ORDERS = 4


@dataclass(frozen=True)
class Choice:
    """The chosen fit, and each order's held-back variance."""

    fit: Fit
    by_order: dict[int, float]
    by_free_run: bool = False


def best_of(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.score)


def choose(series: Series, order: int | None = None) -> Choice:
    """Orders are grown one from another until two in a row fail to do better."""
    readings = int(np.isfinite(series.y).sum())
    most = order or int(np.clip(readings // (8 * (len(series.u) + 2)), 1, MAX_ORDER))
    full = best_of(_race(series, _first_order(series, rest)) for rest in series.rests)
    fits = {1: _simplest(full)}
    for n in range(2, most + 1):
        if order is None and n - best_of(fits.values()).candidate.order > 2:
            break
        full = _race(series, _grown(full))
        for rest in [rest for rest in series.rests if rest != full.candidate.rest]:
            other = replace(full.candidate, rest=rest)
            full = best_of([full, _race(series, [other, replace(other, delays=0 * other.delays)])])
        fits[n] = _simplest(full)
    by_order = {n: fit.held_back_variance for n, fit in fits.items()}
    none = _noise_only(series)
    # By prediction alone, as some slow plant's free run fits any drift.
    real = [fit for fit in fits.values() if fit.evidence > none.evidence]
    if not real:
        return Choice(none, by_order)
    best = refine(fits[order] if order else best_of(real), THOROUGH)
    rival = _better_free_run(best, [order] if order else list(fits)[:_ARX_ORDERS])
    return Choice(rival or best, by_order, by_free_run=rival is not None)


def gain_error(fit: Fit) -> Array:
    """One standard error, which allows for a lag or a slow noise too slight to have been chosen."""
    old, series = fit.candidate, fit.series
    poles = bounded(np.r_[old.poles, -3 * abs(old.poles).max(initial=0.1)], len(series.y))
    terms = tuple((old.order + 1) * bool(count) for count in old.terms)
    wider = Fit(series, replace(old, poles=poles, terms=terms, delayed=True))
    wider = refine(wider if len(old.weights) else coloured(wider), GLANCE)
    errors = fit.gain_error, wider.gain_error, jackknife(fit.refitted_gains)
    return np.asarray(np.hypot(np.max(errors, axis=0), wider.gain - fit.gain))


def _better_free_run(fit: Fit, orders: list[int]) -> Fit | None:
    """An ARX model refined as a free run, if the fit runs poorly and this clearly better.

    Where a smooth input drives a curved plant, prediction one row ahead says little of the rest.
    """
    series = fit.series
    if fit.free_variance < max(_POOR, 2 * fit.variance) or fit.checks(series.u).feedback:
        return None
    starts = [
        replace(_arx(series, n), rest=r)
        for n in orders
        for r in {fit.candidate.rest, series.rests[-1]}
    ]
    rival = best_of(refine(Fit(series, start), THOROUGH) for start in starts)
    if abs(rival.candidate.poles).min() * len(series.y) < 4:
        return None  # a pole that does not settle within the record can follow any drift
    # Akaike's criterion, for as many errors as are independent. A drift has too few to pass it.
    power = abs(np.fft.fft(rival.residual)) ** 2
    independent = 2 * power.sum() ** 2 / (power @ power)
    gained = independent * np.log(fit.free_variance / rival.free_variance)
    return rival if gained > 2 * np.count_nonzero(np.diag(rival.gram)) else None


def _arx(series: Series, order: int) -> Candidate:
    poles, inputs = bounded(arx_poles(series.u, series.y, order), len(series.y)), len(series.u)
    return Candidate(poles, np.zeros(inputs), (order,) * inputs, None, delayed=False)


def _noise_only(series: Series) -> Fit:
    """The rival in which no input matters."""
    inputs = len(series.u)
    none = Fit(series, Candidate(-np.ones(1), np.zeros(inputs), (0,) * inputs, (0,) * inputs))
    return best_of([none, refine(coloured(none), GLANCE)])


def coloured(fit: Fit) -> Fit:
    """The same plant, with a noise model fitted to its residual."""
    weights = regress(past_terms(fit.residual, term_count(len(fit.rows))), fit.residual)
    return Fit(fit.series, replace(fit.candidate, weights=weights))


def _race(series: Series, candidates: Iterable[Candidate]) -> Fit:
    leader = best_of(refine(Fit(series, candidate), GLANCE) for candidate in candidates)
    leader = refine(leader, THOROUGH)
    moved = with_best_delays(series, leader.candidate)
    if abs(moved.delays - leader.candidate.delays).max() <= 1:
        return leader
    return best_of([leader, refine(Fit(series, moved), THOROUGH)])


def _first_order(series: Series, rest: tuple[float, ...] | None) -> Iterator[Candidate]:
    inputs = len(series.u)
    lags = np.geomspace(1, len(series.y) / 3, 5)
    plain = [Candidate(np.array([-1 / lag]), np.zeros(inputs), (1,) * inputs, rest) for lag in lags]
    fit = min((Fit(series, with_best_delays(series, c)) for c in plain), key=lambda f: f.variance)
    fit = coloured(refine(fit, GLANCE))
    yield fit.candidate
    # Under feedback or drift the free run misleads, so the noise model gets starts of its own.
    for each in plain[1::2]:
        yield (start := replace(each, weights=fit.candidate.weights))
        yield with_best_delays(series, start)


def one_more_lag(fit: Fit) -> tuple[Candidate, Candidate]:
    """With a quicker lag in place of some dead time, and with a slower one."""
    old, rates = fit.candidate, abs(fit.candidate.poles)
    lag = max(min(old.delays.min() / 2, 1 / rates.max()), 0.15 / rates.max(), 0.3)
    quicker = _with_pole(fit, -1 / lag, np.maximum(old.delays - lag, 0))
    return quicker, _with_pole(fit, -rates.min() / 4, old.delays)


def _with_pole(fit: Fit, pole: float, delays: Array) -> Candidate:
    old = fit.candidate
    poles, terms = bounded(np.r_[old.poles, pole], len(fit.series.y)), [old.order + 1] * len(delays)
    return replace(old, poles=poles, delays=delays, terms=tuple(terms), delayed=True)


def _grown(last: Fit) -> Iterator[Candidate]:
    """Starts with one pole more than the last fit."""
    series, old = last.series, last.candidate
    yield from one_more_lag(last)
    # An inverse response, or a chain of lags, passes for dead time at a lower order.
    if old.delays.max() > 1:
        yield _with_pole(last, -2 / old.delays.max(), 0 * old.delays)
    # The ARX model owes nothing to the last fit, whose noise model may hide a wrong plant.
    plain = replace(_arx(series, old.order + 1), rest=old.rest, delayed=True)
    yield coloured(Fit(series, plain)).candidate
    yield coloured(refine(Fit(series, with_best_delays(series, plain)), 2 * GLANCE)).candidate


def _simplest(fit: Fit) -> Fit:
    """Give up each freedom that does not pay for itself."""

    def tried(candidate: Candidate) -> Fit:
        return best_of([fit, refine(Fit(fit.series, candidate), GLANCE)])

    rows = len(fit.series.y)
    leaky = fit.candidate
    poles = leaky.poles[np.argsort(abs(leaky.poles))]
    # Feedback keeps a slow mode from showing, so it may then seem far quicker than it is.
    slow = (30 if fit.checks(fit.series.u).feedback else 3) / rows
    for count in range(1, min(MAX_INTEGRATORS, len(poles)) + 1):
        # Two poles near zero come out as a complex pair as readily as not.
        others = np.roots(np.poly(poles).real[: len(poles) + 1 - count])
        if abs(poles[count - 1]) < slow:
            for rest in dict.fromkeys([leaky.rest, fit.series.rests[-1]]):
                fit = tried(
                    replace(leaky, poles=bounded(others, rows), integrators=count, rest=rest)
                )
    fit = tried(replace(fit.candidate, weights=np.zeros(0)))
    for index in range(len(fit.series.u)):
        # A disturbance is never tested in steps, so a faint effect is no sign of none.
        least = index >= len(fit.series.u) - fit.series.disturbances
        for count in sorted({int(least), 1, max(fit.candidate.order - 1, least)}):
            terms = (*fit.candidate.terms[:index], count, *fit.candidate.terms[index + 1 :])
            if count < fit.candidate.terms[index] and any(terms):
                fit = tried(replace(fit.candidate, terms=terms))
    fit = tried(replace(fit.candidate, delays=0 * fit.candidate.delays, delayed=False))
    return fit
