"""A recording on an even clock, with its gaps marked and its spikes left out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from guardband.errors import InputError
from guardband.identify.recording import Recording
from guardband.model import Array

MIN_READINGS = 20
MAX_ROWS = 2_000_000
_MOST_RESTARTS = 12
# Readings further apart than this many rows are not joined up.
_JOINED_ROWS = 2.5
_SPIKE_SIZES = 10


@dataclass(frozen=True)
class Grid:
    """`u` is [input, row] and `y` [output, row], with NaN where there is no reading.

    `restarts` are the rows after gaps in which the input may have moved unseen.
    """

    period_s: float
    u: Array
    y: Array
    restarts: tuple[int, ...]
    notes: tuple[str, ...]

    @property
    def rows(self) -> int:
        return int(self.y.shape[1])


def standardised(signals: Array) -> Array:
    """Each row about zero and of unit size, or all zero if it never moves."""
    size = np.nanstd(signals, 1, keepdims=True)
    return np.asarray((signals - np.nanmean(signals, 1, keepdims=True)) / np.where(size, size, 1))


def on_grid(recording: Recording) -> Grid:
    source, notes = recording.source, list[str]()
    time_s = _spread_repeats(recording.time_s - recording.time_s[0])
    if len(np.unique(time_s)) < MIN_READINGS:
        raise InputError(
            f"{source}: expected at least {MIN_READINGS} rows with distinct times, "
            f"got {len(np.unique(time_s))}"
        )
    period_s, at, even = _events(time_s, recording.y) if recording.by_change else _clock(time_s)
    if at[-1] >= MAX_ROWS:
        raise InputError(
            f"{source}: expected at most {MAX_ROWS:,} periods of {period_s:g} s, "
            f"got {at[-1]:,.0f}; choose a part with --from and --to"
        )
    if not even:
        notes.append(f"The clock is uneven, so the readings were resampled every {period_s:.4g} s.")
    rows = int(at[-1]) + 1
    u = np.array([_held(at, column, rows, even) for column in recording.u.T])
    y = np.array([_sampled(at, column, rows, even) for column in recording.y.T])
    for name, readings in zip(recording.outputs, y, strict=True):
        if (count := int(np.isfinite(readings).sum())) < MIN_READINGS:
            raise InputError(
                f'{source}: expected at least {MIN_READINGS} readings of "{name}", got {count}'
            )
        if len(spikes := _spikes(readings)):
            readings[spikes] = np.nan
            notes.append(
                f"{name}: left out {len(spikes)} isolated spike(s), the first at "
                f"{spikes[0] * period_s:g} s. The noise in the scenario does not cover them."
            )
        if count < 0.999 * rows:
            notes.append(f"{name}: {rows - count} of {rows} periods have no reading.")
    return Grid(period_s, u, y, () if recording.by_change else _restarts(at, u), tuple(notes))


def _events(time_s: Array, y: Array) -> tuple[float, Array, bool]:
    """Rows that keep no beat take the pace of the output that reports most often."""
    steps = (np.diff(time_s[np.isfinite(column)]) for column in y.T)
    period_s = float(min((np.median(each) for each in steps if len(each)), default=time_s[-1]))
    return period_s, time_s / period_s, False


def _spread_repeats(time_s: Array) -> Array:
    """A clock coarser than the sampling, such as whole seconds at 10 Hz, repeats each time."""
    stamps, first, counts = np.unique(time_s, return_index=True, return_counts=True)
    if len(stamps) < 4 or len(stamps) > 0.9 * len(time_s):
        return time_s
    # The first stamp's rows began part of the way through it.
    spread = np.interp(np.arange(len(time_s)), first[1:], stamps[1:])
    step = np.median(np.diff(stamps)) / counts[1:-1].mean()
    spread[: first[1]] -= step * np.arange(first[1], 0, -1)
    spread[first[-1] :] += step * np.arange(counts[-1])
    return np.asarray(spread - spread[0])


def _clock(time_s: Array) -> tuple[float, Array, bool]:
    """The period, each row's place in periods, and whether those places are whole numbers."""
    steps = np.diff(time_s)
    typical = np.quantile(steps[steps > 0], 0.5, method="lower")
    period_s = float(steps[abs(steps / typical - 1) < 0.5].mean())
    # No model can bridge a pause longer than all the data, so it is shortened to that.
    longest = max(len(steps), 1000)
    at = np.r_[0, np.cumsum(np.minimum(steps / period_s, longest))]
    # Jitter about a steady beat, or else a loop that sleeps and so drifts.
    for whole in (
        np.r_[0, np.cumsum(np.diff(at).round())],
        (at - np.median(at - at.round())).round(),
    ):
        whole = whole - whole[0]
        stretch = at[-1] / max(whole[-1], 1)
        steady = abs(at / stretch - whole).max() < max(1.0, 0.002 * len(at))
        if steady and np.mean(abs(np.diff(at - whole)) > 0.4) < 0.05:
            return period_s * stretch, whole, True
    return period_s, at, False


def _held(at: Array, values: Array, rows: int, even: bool) -> Array:
    """The input's mean over each period. In an even clock's short gap, it changed half way."""
    known = np.isfinite(values)
    at, values = at[known], values[known]
    steps = np.diff(at)
    usual = np.quantile(steps, 0.5) if len(steps) else 1.0
    short_gap = even & (steps > 1.5 * usual) & (steps <= 3 * usual)
    edges = np.r_[0, at[1:] - short_gap * (steps - 1) / 2, rows + 1]
    cells = np.arange(rows + 1)
    first = np.searchsorted(edges, cells[:-1], "right") - 1
    last = np.searchsorted(edges, cells[1:], "left") - 1
    area = np.r_[0, np.cumsum((values - values[0]) * np.diff(edges))]
    mean = values[0] + np.diff(np.interp(cells, edges, area))
    return np.where(values[first] == values[last], values[first], mean)


def _sampled(at: Array, values: Array, rows: int, even: bool) -> Array:
    known = np.isfinite(values)
    at, values = at[known], values[known]
    sampled = np.full(rows, np.nan)
    if even or len(at) < 2:
        sampled[at.astype(int)] = values
        return sampled
    cells = np.arange(rows)
    after = np.searchsorted(at, cells).clip(1, len(at) - 1)
    near = np.minimum(abs(at[after] - cells), abs(at[after - 1] - cells)) <= 0.5
    joined = at[after] - at[after - 1] <= _JOINED_ROWS
    nearest = np.where(at[after] - cells < cells - at[after - 1], values[after], values[after - 1])
    sampled[near] = np.where(joined, np.interp(cells, at, values), nearest)[near]
    return sampled


def _restarts(at: Array, u: Array) -> tuple[int, ...]:
    changes = (np.diff(u) != 0).any(0).mean()
    gaps = np.flatnonzero(np.diff(at) > 4)
    starts, ends = at[gaps].astype(int), np.ceil(at[gaps + 1]).astype(int).clip(0, u.shape[1] - 1)
    doubtful = (u[:, starts] != u[:, ends]).any(0) | ((ends - starts) * changes > 0.05)
    longest = np.argsort((starts - ends)[doubtful], kind="stable")[:_MOST_RESTARTS]
    return tuple(sorted(ends[doubtful][longest].tolist()))


def _spikes(y: Array) -> NDArray[np.intp]:
    """Up to two readings in a row that stand far off both sides, as a loose wire gives."""
    known = np.flatnonzero(np.isfinite(y))
    smooth = median_filter(y[known], 5, mode="mirror")
    off = abs(y[known] - smooth)
    moves = abs(np.diff(smooth))
    usual = max(np.quantile(off, 0.9), np.quantile(moves, 0.98), moves.max() / _SPIKE_SIZES)
    return known[off > _SPIKE_SIZES * usual] if usual else known[:0]
