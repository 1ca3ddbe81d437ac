"""Random vectors for many runs at once."""

import math

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array

# Small draws are made this many numbers at a time, since each call to numpy has a fixed cost.
_BLOCK = 8192


def standard_normals(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """Box and Muller's transform in single precision, which numpy runs on vector units.

    It is several times as fast as `standard_normal`, which would be most of a Monte Carlo step.
    The radius has 32 bits, so the tails are right down to a probability of 1e-9.
    """
    pairs = (count + 1) // 2
    result = rng.bit_generator.random_raw(pairs).view(np.uint32).astype(np.float32)
    radius, angle = result[:pairs], result[pairs:]
    radius += 0.5
    radius *= 2.0**-32
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle *= 2 * math.pi * 2.0**-32
    cosine = np.cos(angle)
    np.sin(angle, out=angle)
    angle *= radius
    radius *= cosine
    return result[:count]


class Noise:
    """Draws [signal, run] with mean zero and a given covariance.

    `correlation` is that of one draw with the next. With `degrees_of_freedom` the draws are
    Student's t rather than Gaussian. Neither changes the covariance.
    """

    def __init__(
        self,
        covariance: Array,
        runs: int,
        seed: np.random.SeedSequence,
        correlation: float = 0.0,
        degrees_of_freedom: float | None = None,
    ) -> None:
        self._root = _root(covariance)
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._shape = (self._root.shape[1], runs)
        self._correlation, self._degrees_of_freedom = correlation, degrees_of_freedom
        self._ready: list[Array] = []
        self._last: Array | None = None
        self.added: Array | float = 0.0

    @property
    def gaussian_root(self) -> Array | None:
        """L, if each draw is L times fresh standard normals."""
        return None if self._correlation or self._degrees_of_freedom else self._root

    def add_to(self, values: Array) -> None:
        if not self._root.size:
            return
        if not self._ready:
            self._ready = list(self._draw_block())
        draw = self._ready.pop()
        if self._correlation:
            if self._last is not None:
                draw = self._correlation * self._last + math.sqrt(1 - self._correlation**2) * draw
            self._last = draw
        self.added = np.dot(self._root, draw)
        values += self.added

    def _draw_block(self) -> Array:
        size = math.prod(self._shape)
        draws = max(1, _BLOCK // size)
        block = standard_normals(self._rng, draws * size).astype(float).reshape(draws, *self._shape)
        if freedom := self._degrees_of_freedom:
            spread = self._rng.chisquare(freedom, (draws, 1, self._shape[1]))
            block *= np.sqrt((freedom - 2) / spread)
        return block


def _root(covariance: Array) -> Array:
    """L, with L L' the covariance and no more columns than its rank."""
    # On a unit diagonal, a state in small units keeps its noise beside one in large units.
    scale = np.sqrt(np.diag(covariance))
    divisor = np.where(scale > 0, scale, 1.0)
    variances, directions = np.linalg.eigh(covariance / divisor[:, None] / divisor)
    kept = variances > 1e-12
    root: Array = scale[:, None] * directions[:, kept] * np.sqrt(variances[kept])
    return root
