"""Long signals thinned for plotting, with every extreme kept."""

import numpy as np

from guardband.model import Array


class Envelope:
    """The least and greatest value of each column over each `stride` rows, in bounded memory.

    When the buckets run out, pairs of them merge. With a fixed `stride` the oldest go instead.
    """

    def __init__(self, width: int, buckets: int, stride: int | None = None) -> None:
        self.low: Array = np.empty((0, width))
        self.high: Array = np.empty((0, width))
        self.stride = stride or 1
        self._slides, self._buckets = stride is not None, buckets
        # How many more rows the last bucket takes.
        self._room = 0

    def add(self, rows: Array) -> None:
        head, rows = rows[: self._room], rows[self._room :]
        if len(head):
            self.low[-1] = np.fmin(self.low[-1], np.fmin.reduce(head))
            self.high[-1] = np.fmax(self.high[-1], np.fmax.reduce(head))
            self._room -= len(head)
        if len(rows):
            low, high = _extremes(rows, rows, self.stride)
            self.low, self.high = np.vstack([self.low, low]), np.vstack([self.high, high])
            self._room = -len(rows) % self.stride
        if self._slides:
            self.low, self.high = self.low[-self._buckets :], self.high[-self._buckets :]
        while len(self.low) > self._buckets:
            self._room += len(self.low) % 2 * self.stride
            self.low, self.high = _extremes(self.low, self.high, 2)
            self.stride *= 2


def _extremes(low: Array, high: Array, stride: int) -> tuple[Array, Array]:
    starts = np.arange(0, len(low), stride)
    return np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
