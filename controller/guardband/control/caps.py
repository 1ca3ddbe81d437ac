"""The last word on a limit that is hard, such as a cap on the sum of the inputs."""

import numpy as np

from guardband.design.qp import LeastDistance
from guardband.model import Array
from guardband.model.problem import InputLimits

# Of the inputs' own size: how far inside a cap to land, so that rounding cannot leave it exceeded.
_INSIDE = 1e-9


class Caps:
    """The plan keeps to them already, but only to its solver's tolerance."""

    def __init__(self, rows: Array, inputs: InputLimits, unit: Array) -> None:
        each = np.eye(len(unit))
        self._rows, self._inputs, self._unit = np.vstack([rows, each, -each]), inputs, unit
        self._lengths = np.linalg.norm(self._rows * unit, axis=1)
        self._qp = LeastDistance(self._rows * unit / self._lengths[:, None], 0 * self._lengths)

    def nearest(self, u: Array, bounds: Array, low: Array, high: Array) -> Array:
        """The nearest commands with rows @ u >= bounds, or NaN if there are none.

        As min and max do, a cap overrules a limit on the rate.
        """
        count, bounds = bounds.shape[-1], np.broadcast_to(bounds, (len(u), bounds.shape[-1]))
        for run in np.flatnonzero((u @ self._rows[:count].T < bounds).any(1)):
            wanted = bounds[run] + _INSIDE * self._lengths[:count]
            for least, most in ((low[run], high[run]), (self._inputs.low, self._inputs.high)):
                slack = (
                    self._rows @ u[run] - np.concatenate([wanted, least, -most])
                ) / self._lengths
                if (found := self._qp.solve(np.minimum(slack, 1e30))) is not None:
                    u[run] = np.clip(u[run] + self._unit * (found @ self._qp.G), least, most)
                    break
            else:
                u[run] = np.nan
        return u
