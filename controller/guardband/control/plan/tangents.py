"""A limit that is an expression, as its tangent at each checkpoint of one run's last plan."""

from dataclasses import replace

import numpy as np

from guardband.control.plan.schedule import Bounds
from guardband.control.signals.outlook import Asked
from guardband.model import Array
from guardband.model.problem import Limits


def with_tangents(
    limits: Limits, bounds: Bounds, asked: Asked, path: Array
) -> tuple[Bounds, Asked]:
    values, slopes = limits.tangents(path[1:], asked.signals[0, 1:])
    h, g = bounds.h.copy(), asked.g.copy()
    h[:, limits.curved] = slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    g[0][:, limits.curved] += (slopes @ path[1:, :, None])[..., 0] - values
    return replace(bounds, h=h, shape=h.tobytes()), replace(asked, g=g)
