"""The functions of `guardband.expression`, on numpy's arrays."""

import numpy as np

from guardband.expression import ONE_ARGUMENT, Functions

NUMPY: Functions = {name: getattr(np, name) for name in (*ONE_ARGUMENT, "atan2", "hypot")} | {
    "number": np.float64,
    "pow": np.power,
    "where": np.where,
    "min": np.minimum,
    "max": np.maximum,
}
