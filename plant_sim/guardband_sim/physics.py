"""What a plant's equations must provide. States and inputs are arrays [signal, run]."""

import math
from abc import ABC, abstractmethod

from guardband.model import Array

# Past this the steps grow longer instead, so that a very slow rate cannot stall the plant.
_MAX_SUBSTEPS = 1000


class Physics(ABC):
    """The equations alone: `Plant` adds dead time, disturbances and the sensor."""

    states: list[str]
    input_count: int
    # The signals that act on it. `advance` and `rest` get their values after the inputs.
    disturbances: list[str] = []  # noqa: RUF012
    # Other names by which a scenario may call a state.
    aliases: dict[str, str] = {}  # noqa: RUF012
    # The step between two readings of a state, and the standard deviation of a reading.
    # With no `sensor_noise` of its own, a plant has the noise that the scenario states.
    quanta: dict[str, float] = {}  # noqa: RUF012
    sensor_noise: float | None = None

    @abstractmethod
    def rest(self, u: Array) -> Array:
        """The state in which a constant input leaves the plant. One column stands for all runs."""

    @abstractmethod
    def advance(self, x: Array, u: Array, dt: float) -> Array:
        """A new array with the state `dt` later, free of noise."""

    @abstractmethod
    def noise_covariance(self, dt: float) -> Array:
        """Of what chance adds to the state over `dt`."""

    def complete(self, x: Array, given: set[str]) -> None:  # noqa: B027
        """Bring the other states into line with those that the scenario's start gives."""

    def advance_across(self, x: Array, old: Array, new: Array, share: float, dt: float) -> Array:
        """Advance over a step whose first `share` is still under the old input."""
        return self.advance(self.advance(x, old, share * dt), new, (1 - share) * dt)


def substeps(dt: float, longest: float) -> tuple[range, float]:
    """Equal steps that make up `dt`, and their length."""
    count = min(max(1, math.ceil(dt / longest - 1e-9)), _MAX_SUBSTEPS)
    return range(count), dt / count
