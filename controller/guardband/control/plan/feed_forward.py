"""The feed-forward for set points that move: a copy of the model that follows them closely.

Steady states alone would make a plant lag a ramp, as Q and R would charge for the speed and the
input that following takes. So the cost is measured from the copy's path, which is the best one when
the set points' weights are far larger. This is model-following control, with preview.
"""

from dataclasses import replace

import numpy as np

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.policy_iteration import Lqr
from guardband.design.prediction import predict
from guardband.design.regulator import held_lqr
from guardband.design.steady import Target
from guardband.model import Array
from guardband.model.problem import Cost, SetPoints


def keen_design(
    design: Design, linearisation: Linearisation, setpoints: SetPoints, target: Target
) -> tuple[Cost, Lqr]:
    """The copy's cost and gain."""
    cost, steady = linearisation.cost, target.from_values[:, : design.model.n]
    weights = design.tuning.following * (steady @ cost.Q * steady).sum(1)
    keen = replace(cost, Q=cost.Q + setpoints.rows.T * weights @ setpoints.rows, discount=1.0)
    return keen, held_lqr(linearisation.model, keen)


class FeedForward:
    def __init__(self, design: Design, linearisation: Linearisation, cost: Cost, lqr: Lqr) -> None:
        driven, grid, n = linearisation.driven, design.grid, design.model.n
        varying = driven[grid.knots[:-1]] if driven.ndim > 2 else None
        free = predict(linearisation.model, cost, lqr, grid, design.tuning, varying).free
        size = free.shape[1]
        self._free, self._n = free.reshape(-1, free.shape[2]).T.copy(), n
        lasting = free[1, :, size:].reshape(size, -1, n).sum(1)
        self._on_ramp = np.linalg.solve(np.eye(size) - free[1, :, :size], lasting).T

    def path(self, unsettled: Array, pushes: Array) -> tuple[Array, Array]:
        """The copy's distance from the reference at each checkpoint, and `unsettled` a step later.

        Under a push that lasts, as on a ramp, the copy settles at some distance. It is kept as
        how far it is from that, so a plant that starts on a ramp is not first hurried up to speed.
        """
        n, start = self._n, unsettled + pushes[:, : self._n] @ self._on_ramp
        path = (np.hstack([start, pushes]) @ self._free).reshape(len(start), -1, start.shape[1])
        return path, path[:, 1] - pushes[:, n : 2 * n] @ self._on_ramp
