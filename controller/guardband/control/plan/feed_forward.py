"""The feed-forward for set points that move: a copy of the model that follows them closely.

Steady states alone would make a plant lag a ramp, as Q and R would charge for the speed and the
input that following takes. So the cost is measured from the copy's path, which is the best one when
the set points' weights are far larger. This is model-following control, with preview.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from guardband.control.signals.outlook import Asked
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.prediction import predict
from guardband.design.qp import LeastDistance
from guardband.design.regulator import held_lqr
from guardband.design.steady import Target
from guardband.model import Array
from guardband.model.linear import extended, spectral_radius
from guardband.model.problem import SetPoints


class FeedForward:
    """It depends on nothing that the plan does, so its high gain closes no loop."""

    def __init__(
        self, design: Design, linearisation: Linearisation, setpoints: SetPoints, target: Target
    ) -> None:
        model, cost, n, grid = linearisation.model, linearisation.cost, design.model.n, design.grid
        self._design, self._driven, self._steady = design, linearisation.driven, target.from_values
        steady = target.from_values[:, :n]
        weights = design.tuning.following * (steady @ cost.Q * steady).sum(1)
        keen = replace(cost, Q=cost.Q + setpoints.rows.T * weights @ setpoints.rows, discount=1.0)
        prediction = predict(model, keen, held_lqr(model, keen), grid, design.tuning)
        free, self._forced = prediction.free, prediction.forced
        size, knots = free.shape[1], np.array(grid.times)[grid.knots]
        self._free = free.reshape(-1, free.shape[2]).T.copy()
        lasting = free[1, :, size:].reshape(size, -1, n).sum(1)
        self._on_ramp = np.linalg.solve(np.eye(size) - free[1, :, :size], lasting).T
        # Straight lines between the knots would have corners, which the copy would jerk round.
        self._spline = CubicSpline(knots, np.eye(len(knots)))(np.minimum(grid.times, knots[-1]))
        # At its input's limits, the copy of a plant that does not settle by itself could be lost.
        settles = spectral_radius(model.A[model.reached][:, model.reached]) < 1 - 1e-9
        self._points = grid.knots[1:-1] if settles else []
        rows = self._forced[self._points, n:].reshape(-1, self._forced.shape[2])
        rows = np.vstack([rows, -rows])
        self._lengths = np.linalg.norm(rows, axis=1)
        self._within = LeastDistance(rows / self._lengths[:, None], np.zeros(len(rows)))

    def _limited(self, u: Array) -> Array:
        """What to add to a path with these inputs to keep them in range, as by heating sooner."""
        inputs, u = self._design.task.inputs, u[:, self._points]
        slack = np.hstack([u - inputs.low, inputs.high - u]).reshape(len(u), -1) / self._lengths
        corrections = self._within.solve_each(slack)[0] @ self._within.G
        return np.tensordot(corrections, self._forced, (1, 2))

    def path(
        self, steady: Array, unsettled: Array, theta: Array, asked: Asked
    ) -> tuple[Array, Array]:
        """The copy's path near these steady states, and `unsettled` a step later.

        Under a push that lasts, as on a ramp, the copy settles at some distance from them. It is
        kept as how far it is from that, so a plant that starts on a ramp is not hurried.
        """
        grid, n = self._design.grid, self._design.model.n
        # No plant can follow a jump, so Q and R alone say how to take one.
        jumps = asked.setpoints - asked.ramps
        jumped = grid.between_knots @ (jumps - jumps[:, :1]) @ self._steady
        ramps = self._spline @ (steady - jumped)[:, grid.knots]
        z = extended(grid.moves(ramps + jumped, n), asked.disturbances)
        after = self._design.parameters.expand(z, theta[:, None])[0]
        pushes = (
            after - grid.moves(jumped, n) @ self._driven.T - grid.after_middles @ ramps[..., :n]
        )
        # The last push is taken to last, or the copy would brake at the tail with all its might.
        lasting, passing = pushes[:, -1:] @ self._on_ramp, pushes - pushes[:, -1:]
        start = unsettled + passing[:, 0] @ self._on_ramp
        apart = np.hstack([start, passing.reshape(len(start), -1)]) @ self._free
        apart = lasting + apart.reshape(len(start), *steady.shape[1:])
        apart += self._limited((ramps + jumped + apart)[..., n:])
        apart[:, grid.knots[-1] :] = 0
        return ramps + jumped + apart, apart[:, 1] - pushes[:, 1] @ self._on_ramp
