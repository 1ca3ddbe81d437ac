"""A long record is searched in two short views, and only the winners meet all of it."""

from dataclasses import replace

import numpy as np

from guardband.identify.candidate import MAX_ORDER, Candidate, Series, bounded
from guardband.identify.fitting import Fit, refine
from guardband.identify.search import Choice, best_of, choose, coloured, one_more_lag

_VIEW_ROWS = 3000
_FEWEST_READINGS = 200
_FIRST_STEPS, _LAST_STEPS = 3, 7
_PROMISING = 40


def choose_quickly(series: Series, order: int | None) -> Choice:
    """All of the record thinned shows its slow part, and its busiest stretch the fast part."""
    if len(series.y) <= 2 * _VIEW_ROWS:
        return choose(series, order)
    factor = len(series.y) // _VIEW_ROWS | 1
    choice = choose(_thinned(series, factor), order)
    slow = _stretched(choice.fit.candidate, factor, len(series.y))
    if choice.by_free_run and not _outruns_view(slow, factor):
        return replace(choice, fit=refine(Fit(series, slow), _LAST_STEPS))
    fit = _on_all(series, slow)
    if _may_hide_fast_part(fit, factor) and _shows_something(view := _busiest(series)):
        other = choose(view, order)
        fast = _stretched(other.fit.candidate, 1, len(series.y))
        rivals = [fast, *_both(slow, fast, factor, order)]
        rival = best_of(_on_all(series, candidate) for candidate in rivals)
        if rival.score < fit.score:
            choice, fit = other, rival
    fit = refine(fit, _LAST_STEPS)
    if order is None and fit.candidate.order < MAX_ORDER and _has_lags(fit.candidate):
        # All of the rows can tell apart two lags that a view took for one.
        rival = best_of(refine(Fit(series, each), _FIRST_STEPS) for each in one_more_lag(fit))
        if rival.loss < fit.loss - _PROMISING:
            fit = best_of([fit, refine(rival, _LAST_STEPS)])
    return Choice(fit, choice.by_order)


def _has_lags(candidate: Candidate) -> bool:
    return bool(candidate.acting) and len(candidate.poles) > 0


def _on_all(series: Series, candidate: Candidate) -> Fit:
    plain = Fit(series, candidate)
    return refine(best_of([plain, coloured(plain)]), _FIRST_STEPS)


def _may_hide_fast_part(fit: Fit, factor: int) -> bool:
    checks = fit.checks(fit.series.u)
    left = abs(checks.with_inputs).max() > 2 * checks.band
    return bool(left) or _outruns_view(fit.candidate, factor)


def _outruns_view(candidate: Candidate, factor: int) -> bool:
    return bool(abs(candidate.poles).max(initial=0) * factor > 0.5)


def _both(slow: Candidate, fast: Candidate, factor: int, order: int | None) -> list[Candidate]:
    """Each view's own poles together, if each has some."""
    in_slow, in_fast = (abs(each.poles) * factor < 0.5 for each in (slow, fast))
    poles = np.r_[slow.poles[in_slow], fast.poles[~in_fast]]
    size = len(poles) + slow.integrators
    if in_fast.all() or size == (~in_fast).sum() or size > MAX_ORDER or order not in (None, size):
        return []
    return [
        replace(
            slow, poles=poles, delays=fast.delays, terms=(size,) * len(slow.terms), delayed=True
        )
    ]


def _thinned(series: Series, factor: int) -> Series:
    """Readings are averaged about each kept row, and inputs over the span that follows it."""
    rows = len(series.y) // factor
    u = series.u[:, : rows * factor].reshape(-1, rows, factor).mean(2)
    centred = np.r_[[np.nan] * (factor // 2), series.y][: rows * factor].reshape(rows, factor)
    counts = np.isfinite(centred).sum(1)
    y = np.nansum(centred, 1) / np.where(counts, counts, np.nan)
    restarts = tuple(row // factor + 1 for row in series.restarts if row // factor + 1 < rows)
    return replace(series, u=u, y=y, restarts=restarts)


def _busiest(series: Series) -> Series:
    moves = np.r_[0, abs(np.diff(series.u)).sum(0)] * np.isfinite(series.y)
    within = np.convolve(
        np.add.reduceat(moves, np.arange(0, len(moves), 100)), np.ones(20), "valid"
    )
    start = int(np.clip(100 * within.argmax() - 500, 0, len(series.y) - _VIEW_ROWS))
    rows = slice(start, start + _VIEW_ROWS)
    restarts = tuple(row - start for row in series.restarts if rows.start < row < rows.stop)
    rests = (None,) if start else series.rests
    return replace(series, u=series.u[:, rows], y=series.y[rows], rests=rests, restarts=restarts)


def _shows_something(view: Series) -> bool:
    return bool(np.ptp(view.u, axis=1).all() and np.isfinite(view.y).sum() > _FEWEST_READINGS)


def _stretched(candidate: Candidate, factor: int, rows: int) -> Candidate:
    return replace(
        candidate,
        poles=bounded(candidate.poles / factor, rows),
        delays=candidate.delays * factor,
        weights=np.zeros(0),
    )
