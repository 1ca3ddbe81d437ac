"""One state-space model of all outputs, by predictor-based subspace identification (Chiuso's
PBSID-opt). It holds under feedback, and its poles may be unstable and shared between outputs.

Time is in rows, and signals are of about unit size.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from guardband.identify.arx import complete_rows, past
from guardband.identify.candidate import FASTEST_POLE, MAX_ORDER
from guardband.identify.fitting import EXACT_VARIANCE, FOLDS, jackknife, regress, solve
from guardband.identify.lags import run_states, shifted
from guardband.model import Array

_MOST_LAGS = 40
_MOST_NUMBERS = 600_000  # of past signals; a longer record is fitted on its first part


@dataclass(frozen=True)
class Innovations:
    """x[k+1] = A x + B u[k - delay] + offset + K e and y = C x + level + e

    `start` is the state at the row `first`.
    """

    A: Array
    B: Array
    C: Array
    K: Array
    offset: Array
    level: Array
    delay: int
    first: int
    start: Array

    def errors(self, u: Array, y: Array, rows: NDArray[np.intp]) -> Array:
        """[output, row]: e. Between `rows`, the filter is fed a line across missing readings."""
        span = np.arange(self.first, rows[-1] + 1)
        filled = np.array([np.interp(span, np.flatnonzero(s == s), s[s == s]) for s in y])
        filled -= self.level[:, None]
        forcing = self.B @ shifted(u, self.delay)[:, span] + self.K @ filled + self.offset[:, None]
        states = run_states(self.A - self.K @ self.C, np.c_[self.start, forcing])[:, 1:]
        return np.asarray((filled - self.C @ states)[:, rows - self.first])

    def continuous(self) -> tuple[Array, Array]:
        """Its logarithm, and the matrix that turns a held input's effect into a rate."""
        roots, modes = np.linalg.eig(self.A)
        # No continuous pole gives a negative root, so the nearest in speed stands in.
        poles = np.log(np.where(roots.imag, roots, abs(roots).clip(np.exp(-FASTEST_POLE))) + 0j)
        inverse = np.linalg.inv(modes)
        return (modes * poles @ inverse).real, (modes * (poles / (roots - 1)) @ inverse).real

    @property
    def growth(self) -> float:
        return float(np.log(abs(np.linalg.eigvals(self.A)).max()))


@dataclass(frozen=True)
class Subspace:
    """`refits` are the same model, each without one fifth of the record.

    `held_back` has, by order, each output's variance of prediction on the fifths left out.
    """

    model: Innovations
    refits: list[Innovations]
    rows: NDArray[np.intp]
    held_back: dict[int, Array]

    @property
    def unstable(self) -> bool:
        """Whether a mode surely grows, and by enough for the record to show it."""
        least = self.model.growth - 3 * jackknife(np.array([m.growth for m in self.refits]))
        return bool(least * len(self.rows) > 1)


def fit_subspace(u: Array, y: Array, order: int | None) -> Subspace | None:
    """`order` is for each output. None if too few rows are unbroken, or an input rests in them."""
    signals = len(u) + len(y)
    lags = min(_MOST_LAGS, u.shape[1] // (8 * signals))
    rows = complete_rows(y, lags)[: _MOST_NUMBERS // (signals * lags + 1)]
    orders = range(len(y), min((order or MAX_ORDER) * len(y), MAX_ORDER + len(y), lags) + 1)
    if not orders or len(rows) < 4 * signals * lags or not np.ptp(u[:, rows], axis=1).all():
        return None

    def charged(variances: Array, n: int) -> float:
        freedoms = n * (signals + len(y))
        return float(len(rows) * np.log(variances).sum() + freedoms * np.log(len(rows)))

    @cache
    def at(delay: int) -> tuple[float, dict[int, Innovations]]:
        models = _models(u, y, delay, lags, rows, rows[0], orders)
        scores = (charged(_variances([m.errors(u, y, rows)]), n) for n, m in models.items())
        return min(scores, default=np.inf), models

    # The first rows of a smooth response are too small for the ARX model to miss.
    delay = min(range(_longest_delay(u, y, lags, rows) + 1), key=lambda each: at(each)[0])
    models, folds = at(delay)[1], np.array_split(rows, FOLDS)
    refits = [_models(u, y, delay, lags, np.setdiff1d(rows, f), rows[0], orders) for f in folds]
    held_back = {
        n: _variances([each[n].errors(u, y, f) for each, f in zip(refits, folds, strict=True)])
        for n in models
        if all(n in each for each in refits)
    }
    if not held_back:
        return None
    best = min(held_back, key=lambda n: charged(held_back[n], n))
    return Subspace(models[best], [each[best] for each in refits], rows, held_back)


def _variances(errors: list[Array]) -> Array:
    return np.asarray(np.mean(np.hstack(errors) ** 2, axis=1) + EXACT_VARIANCE)


def _longest_delay(u: Array, y: Array, lags: int, rows: NDArray[np.intp]) -> int:
    """How many of the inputs' latest rows an ARX model does not miss."""
    columns = np.r_[past(u, lags, rows), past(y, lags, rows), np.ones((1, len(rows)))]
    gram, right, squares = columns @ columns.T, columns @ y[:, rows].T, (y[:, rows] ** 2).sum(1)

    def criterion(delay: int) -> float:
        kept = slice(delay * len(u), None)
        left = squares - (right[kept] * solve(gram[kept, kept], right[kept])).sum(0)
        saved = delay * len(u) * len(y) * np.log(len(rows))
        return float(len(rows) * np.log(abs(left) + len(rows) * EXACT_VARIANCE).sum() - saved)

    return min(range(lags // 2 + 1), key=criterion)


def _models(
    u: Array, y: Array, delay: int, lags: int, rows: NDArray[np.intp], first: int, orders: range
) -> dict[int, Innovations]:
    """The model of each order, unless its filter diverges."""
    signals, ones = np.r_[shifted(u, delay), y], np.ones((1, len(rows)))
    earlier, later, now = past(signals, lags, rows), past(signals, lags, rows + 1), y[:, rows]
    mean = earlier.mean(1, keepdims=True)
    earlier, later = earlier - mean, later - mean
    gram = earlier @ earlier.T
    arx = solve(gram, earlier @ now.T).T
    arx_scaled = arx / np.sqrt(np.var(now - arx @ earlier, axis=1) + EXACT_VARIANCE)[:, None]
    # What the past alone adds to each later prediction. The state is its leading directions.
    reach = np.concatenate(
        [shifted(arx_scaled[:, ::-1], ahead * len(signals))[:, ::-1] for ahead in range(lags)]
    )
    to_state = np.linalg.eigh(reach @ gram @ reach.T)[1].T[::-1][: orders[-1]] @ reach
    x, following = to_state @ earlier, to_state @ later
    start = to_state @ (past(signals, lags, np.array([first])) - mean)[:, 0]
    models = {}
    for n in orders:
        readout = regress(np.r_[x[:n], ones], now.T).T
        errors = now - readout @ np.r_[x[:n], ones]
        step = regress(np.r_[x[:n], signals[: len(u), rows], errors, ones], following[:n].T).T
        A, B, K, offset = np.hsplit(step, [n, n + len(u), -1])
        C, level = readout[:, :-1], readout[:, -1]
        if abs(np.linalg.eigvals(A - K @ C)).max() < 1 + 1 / len(rows):
            models[n] = Innovations(A, B, C, K, offset[:, 0], level, delay, first, start[:n])
    return models
