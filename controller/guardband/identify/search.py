"""The choice of order, zeros, dead times, start and noise model for one output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from guardband.identify.candidate import Candidate, Series, bounded
from guardband.identify.delays import with_best_delays
from guardband.identify.fitting import Fit, refine, regress
from guardband.identify.lags import Numbers
from guardband.identify.whitening import past_terms, term_count

MAX_ORDER = 8
_GLANCE, _THOROUGH = 4, 30
# A start that scores this much worse than the best, per row, will not catch up.
_HOPELESS = 0.5
# More than any one simplification saves in charges.
_SPARED = 80
# As a share of the output's variance.
_POOR_FREE_RUN = 0.005

ByStart = dict[tuple[float, ...] | None, Fit]


@dataclass(frozen=True)
class Choice:
    """The chosen fit, the best that starts from rest, and each order's held-back variance."""

    fit: Fit
    from_rest: Fit | None
    by_order: dict[int, float]


def best_of(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.score)


def choose(series: Series, order: int | None = None) -> Choice:
    """The best model of this order, or of any."""
    fits = _by_order(series, order)
    leader = best_of(fits)
    if leader.free_variance > max(_POOR_FREE_RUN, 3 * leader.variance):
        # A noise model can hide a wrong plant from the search, so look again without one.
        plain = best_of(_of_order(_by_order(replace(series, coloured=False), order), order))
        fits.append(_simplest(refine(coloured(Fit(series, plain.candidate)), _THOROUGH)))
    leader = best_of(_of_order(fits, order))
    for rest in series.rests[:-1] if leader.candidate.rest is None else ():
        rested = Fit(series, replace(leader.candidate, rest=rest))
        fits.append(refine(rested, _THOROUGH, leader.loss + _SPARED))
    fits.sort(key=lambda fit: -fit.score)
    by_order = {fit.candidate.order: fit.held_back_variance for fit in fits}
    allowed = _of_order(fits[::-1], order)
    from_rest = next((fit for fit in allowed if fit.candidate.rest is not None), None)
    return Choice(allowed[0], from_rest, dict(sorted(by_order.items())))


def _of_order(fits: list[Fit], order: int | None) -> list[Fit]:
    return [fit for fit in fits if order in (None, fit.candidate.order)]


def _by_order(series: Series, order: int | None) -> list[Fit]:
    """Orders are grown one from another until two in a row fail to do better."""
    readings = int(np.isfinite(series.y).sum())
    most = order or int(np.clip(readings // (8 * (len(series.u) + 2)), 1, MAX_ORDER))
    # By order, the best fit with every freedom for each way that the record may have started.
    full = {1: {rest: _first_order(series, rest) for rest in series.rests}}
    fits = [_simplest(fit) for fit in _leaders(full[1].values())]
    for n in range(2, most + 1):
        if order is None and n - best_of(fits).candidate.order > 2:
            break
        full[n] = _next_order(full[n - 1], full.get(n - 2, {}), prune=n > 2)
        fits += map(_simplest, _leaders(full[n].values()))
    return fits


def noise_only(fit: Fit) -> Fit:
    """The rival in which no input matters."""
    inputs = len(fit.series.u)
    none = Fit(fit.series, Candidate(-np.ones(1), np.zeros(inputs), (0,) * inputs, (0,) * inputs))
    return best_of([none, refine(coloured(none), _GLANCE)])


def coloured(fit: Fit) -> Fit:
    """The same plant, with a noise model fitted to its residual."""
    if not fit.series.coloured:
        return fit
    weights = regress(past_terms(fit.residual, term_count(len(fit.rows))), fit.residual)
    return Fit(fit.series, replace(fit.candidate, weights=weights))


def _first_order(series: Series, rest: tuple[float, ...] | None) -> Fit:
    inputs = len(series.u)
    lags = np.geomspace(1, len(series.y) / 3, 5)
    plain = [Candidate(np.array([-1 / lag]), np.zeros(inputs), (1,) * inputs, rest) for lag in lags]
    fit = min((Fit(series, with_best_delays(series, c)) for c in plain), key=lambda f: f.variance)
    fit = coloured(refine(fit, _GLANCE))
    # Under feedback or drift the free run misleads, so the noise model gets starts of its own.
    others = [replace(c, weights=fit.candidate.weights) for c in plain[1::2]]
    return _race(series, [fit.candidate, *others, *(with_best_delays(series, c) for c in others)])


def _race(series: Series, candidates: Iterable[Candidate]) -> Fit:
    leader = best_of(refine(Fit(series, candidate), _GLANCE) for candidate in candidates)
    leader = refine(leader, _THOROUGH)
    moved = with_best_delays(series, leader.candidate)
    if abs(moved.delays - leader.candidate.delays).max() <= 1:
        return leader
    return best_of([leader, refine(Fit(series, moved), _THOROUGH)])


def _leaders(fits: Iterable[Fit]) -> list[Fit]:
    """The best fit, and the best from rest if that is close: a free start hides a poor model."""
    first, *others = sorted(fits, key=lambda fit: fit.score)
    close = first.candidate.rest is None and others and not _hopeless(others[0], first)
    return [first, others[0]] if close else [first]


def _hopeless(fit: Fit, leader: Fit) -> bool:
    return fit.score > leader.score + _HOPELESS * len(leader.rows)


def _next_order(last: ByStart, before: ByStart, *, prune: bool) -> ByStart:
    grown = {
        fit.candidate.rest: _race(fit.series, _grown(fit, before.get(fit.candidate.rest)))
        for fit in _leaders(last.values())
    }
    leader, last_leader = best_of(grown.values()), best_of(last.values())
    for rest, fit in last.items():
        if rest not in grown and not (prune and rest is not None and _hopeless(fit, last_leader)):
            grown[rest] = _race(fit.series, [replace(leader.candidate, rest=rest)])
    return grown


def _grown(last: Fit, before: Fit | None) -> Iterator[Candidate]:
    """Starts with one pole more than the last fit."""
    series, old = last.series, last.candidate

    def with_poles(poles: Numbers, delays: Numbers = old.delays) -> Candidate:
        terms = (len(poles),) * len(old.terms)
        return replace(old, poles=bounded(poles, len(series.y)), delays=delays, terms=terms)

    rates = abs(old.poles)
    lag = max(min(old.delays.min() / 2, 1 / rates.max()), 0.15 / rates.max(), 0.3)
    faster = with_poles(np.r_[old.poles, -1 / lag], np.maximum(old.delays - lag, 0))
    yield faster
    yield _by_free_run(series, faster)
    yield with_poles(np.r_[old.poles, -rates.min() / 4])
    # An inverse response, or a chain of lags, passes for dead time at a lower order.
    if old.delays.max() > 1:
        yield with_poles(np.r_[old.poles, -2 / old.delays.max()], 0 * old.delays)
    kept = before.candidate.poles if before else np.zeros(0)
    ringing = with_poles(np.r_[kept, _ringing(before or last)])
    yield with_best_delays(series, ringing)
    yield _by_free_run(series, ringing)


def _by_free_run(series: Series, candidate: Candidate) -> Candidate:
    """A start that the last fit's noise model, which may hide its errors, has not steered."""
    plain = with_best_delays(series, replace(candidate, weights=np.zeros(0)))
    return coloured(refine(Fit(series, plain), 2 * _GLANCE)).candidate


def _ringing(fit: Fit) -> Numbers:
    """A pair of poles at the frequency that stands out most in the free run's error."""
    power = abs(np.fft.rfft(fit.residual, 2 * len(fit.residual))) ** 2
    frequency = np.linspace(0, np.pi, len(power)) * len(fit.rows) / (np.ptp(fit.rows) + 1)
    peak = frequency[(power * np.sqrt(frequency)).argmax()]
    return np.asarray(peak * np.array([-0.2 + 1j, -0.2 - 1j]))


def _simplest(fit: Fit) -> Fit:
    """Give up each freedom that does not pay for itself."""

    def tried(candidate: Candidate) -> Fit:
        return best_of([fit, refine(Fit(fit.series, candidate), _THOROUGH, fit.loss + _SPARED)])

    fit = tried(replace(fit.candidate, weights=np.zeros(0)))
    for index in range(len(fit.series.u)):
        for count in sorted({0, 1, fit.candidate.order - 1}):
            terms = (*fit.candidate.terms[:index], count, *fit.candidate.terms[index + 1 :])
            if count < fit.candidate.terms[index] and any(terms):
                fit = tried(replace(fit.candidate, terms=terms))
    if fit.candidate.delays[fit.candidate.acting].max() * abs(fit.candidate.poles).min() < 0.5:
        fit = tried(replace(fit.candidate, delays=0 * fit.candidate.delays, delayed=False))
    poles = fit.candidate.poles[np.argsort(abs(fit.candidate.poles))]
    if abs(poles[0]) * len(fit.series.y) < 3:
        # Two poles near zero come out as a complex pair as readily as not.
        others = bounded(
            poles[1:] if not poles[0].imag else np.r_[poles[1].real, poles[2:]], len(fit.series.y)
        )
        for rest in dict.fromkeys([fit.candidate.rest, fit.series.rests[-1]]):
            fit = tried(replace(fit.candidate, poles=others, integrating=True, rest=rest))
    return fit
