"""What models usually leave out. Arrays are [signal, run], and a size of 0 has no effect."""

from collections.abc import Callable

import numpy as np

from guardband.model import Array


class Backlash:
    """The output stays where it is until the input has crossed the gap, and then follows it."""

    def __init__(self, gap: Array, start: Array) -> None:
        self._half, self._output = gap / 2, start

    def __call__(self, values: Array) -> Array:
        self._output = np.clip(self._output, values - self._half, values + self._half)
        return self._output


class Lag:
    """A first-order lag, exact for an input that moves in a straight line through each step."""

    def __init__(self, time_s: Array, step_s: float, start: Array) -> None:
        steps = time_s / step_s
        self._decay = np.exp(-1 / np.maximum(steps, 1e-300))
        self._behind, self._input, self._error = steps * (1 - self._decay), start, 0 * start

    def __call__(self, values: Array) -> Array:
        self._error = self._decay * self._error + self._behind * (values - self._input)
        self._input = values
        return np.asarray(values - self._error)


class Delays:
    """A dead time for each run. A part of a step is a blend of two inputs."""

    def __init__(self, steps: Array, before: Array) -> None:
        self._whole, self._share = steps.astype(int), steps % 1
        self._ring, self._tick = np.repeat(before[None], self._whole.max() + 2, axis=0), 0

    def __call__(self, values: Array) -> Array:
        ring, self._tick = self._ring, self._tick + 1
        ring[self._tick % len(ring)] = values
        newer, older = (
            ring[(self._tick - self._whole - back) % len(ring), :, np.arange(len(self._whole))].T
            for back in (0, 1)
        )
        return np.asarray(newer + self._share * (older - newer))


class Dropouts:
    """Gilbert's chain: `share` of the readings are lost, so many in a row on average."""

    def __init__(self, share: Array, in_a_row: float, seed: np.random.SeedSequence) -> None:
        self._rng = np.random.default_rng(seed)
        self._ends = np.minimum(1 / max(in_a_row, 1), 1 - share)
        self._begins = self._ends * share / (1 - share)
        self.lost = self._rng.random(share.shape) < share

    def step(self) -> None:
        chance = np.where(self.lost, 1 - self._ends, self._begins)
        self.lost = self._rng.random(chance.shape) < chance


def with_friction(advance: Callable[[Array], Array], x: Array, most: Array) -> Array:
    """Dry friction takes up to `most` from each state in a step, and never reverses one.

    Half of it acts before the step, or a body that friction holds still would creep.
    """
    first = np.clip(advance(x), -most, most) / 2
    x = advance(x - first)
    return np.asarray(x - np.clip(x, -most - first, most - first))
