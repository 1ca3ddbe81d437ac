"""Dead time has many local minima, so every whole number of rows is tried, at once, by FFT."""

from dataclasses import replace

import numpy as np
from scipy import fft

from guardband.identify.candidate import Candidate, Series
from guardband.identify.lags import derivatives, shifted
from guardband.identify.whitening import whiten
from guardband.model import Array


def with_best_delays(series: Series, candidate: Candidate) -> Candidate:
    """Each input's best dead time in turn, for these poles and this noise model."""
    count, known = len(series.y), np.flatnonzero(np.isfinite(series.y))
    signals = np.r_[series.u - candidate.level(series)[:, None], np.ones((1, count))]
    filtered = derivatives(candidate.all_poles, signals, np.zeros(len(signals)))
    filtered = whiten(filtered, candidate.weights)
    y = whiten(np.interp(np.arange(count), known, series.y[known]), candidate.weights)
    fixed = [whiten(np.ones((1, count)), candidate.weights)]
    fixed += [shifted(filtered[1:, -1], start) for start in candidate.starts(series)]
    delays = candidate.delays.round().astype(int)
    own = {index: filtered[: candidate.terms[index], index] for index in candidate.acting}
    for index in candidate.acting + candidate.acting[:-1]:
        others = [shifted(own[other], delays[other]) for other in own if other != index]
        explained = _explained(own[index], np.concatenate(fixed + others), y, series.longest_delay)
        delays[index] = explained.argmax()
    return replace(candidate, delays=delays.astype(float))


def _explained(columns: Array, others: Array, y: Array, longest: int) -> Array:
    """For each delay of the columns, the sum of squares that they explain beyond the others."""
    basis = np.linalg.qr(others.T)[0].T
    columns = columns / (np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300)
    size = fft.next_fast_len(len(y) + longest, real=True)
    against = fft.rfft(np.r_[basis, [y - (basis @ y) @ basis]], size)
    products = fft.irfft(against[:, None] * fft.rfft(columns, size).conj(), size)
    products = products[..., : longest + 1].transpose(2, 0, 1)
    shared, wanted = products[:, :-1], products[:, -1, :, None]
    lost = np.pad(columns[:, : -longest - 1 : -1].T, ((1, 0), (0, 0)))
    gram = columns @ columns.T - np.cumsum(lost[:, None] * lost[:, :, None], axis=0)
    gram += 1e-9 * np.eye(len(columns)) - shared.transpose(0, 2, 1) @ shared
    return np.asarray((wanted * np.linalg.solve(gram, wanted)).sum((1, 2)))
