"""What the plan would do with no limits: follow set points, a price, or a proposed command."""

import numpy as np

from guardband.control.signals.outlook import Asked
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.steady import Target
from guardband.model import Array
from guardband.model.linear import extended, times
from guardband.model.problem import SetPoints


class Objective:
    """The cost is measured from a reference: the steady state for what is asked at each knot."""

    def __init__(
        self, design: Design, linearisation: Linearisation, setpoints: SetPoints, target: Target
    ) -> None:
        model, grid, prediction = linearisation.model, design.grid, linearisation.prediction
        self._design, self._linearisation, self._target = design, linearisation, target
        self._free = prediction.free.reshape(-1, prediction.free.shape[2]).T.copy()
        self._at_rest = model.transition[:, : model.n + 2 * model.m]
        self._moving = bool(setpoints.values.places or model.stated.disturbances)
        self._before = np.maximum(np.array(grid.knots) - 1, 0)
        self._feed_forward = self._follow(setpoints) if setpoints.values.places else None

    def free_path(
        self, start: Array, theta: Array, push: Array, last: Array, asked: Asked
    ) -> Array:
        """From the held state `start`, under these pushes [run, interval, state].

        `last` is the push that the tail's own matrices miss.
        """
        grid, n = self._design.grid, self._design.model.n
        reference = self._target.at(
            asked.setpoints if self._moving else asked.setpoints[:, :1], last[:, None]
        )
        if self._moving:
            moves = np.concatenate([reference, reference[..., n:]], axis=2)
            z = extended(moves, asked.disturbances[:, self._before])
            missed = self._design.parameters.expand(z, theta[:, None])[0] - moves @ self._at_rest.T
            reference = grid.between_knots @ self._target.at(asked.setpoints, missed)
        if self._moving or self._linearisation.driven.ndim > 2:
            reference = np.broadcast_to(reference, (len(push), len(grid.times), start.shape[1]))
            passing = (push + self._unexplained(reference)).reshape(len(push), -1)
        else:
            passing = (push - last[:, None]).reshape(len(push), -1)
        departure = np.concatenate([start - reference[:, 0], passing], axis=1) @ self._free
        if self._feed_forward is not None:
            # No plant can follow a jump, so Q and R alone say how to take one.
            jumps = asked.setpoints - asked.ramps
            jumped = grid.between_knots @ (jumps - jumps[:, :1]) @ self._target.from_values
            smooth = passing - self._unexplained(jumped).reshape(len(jumped), -1)
            departure += smooth @ self._feed_forward
        return np.asarray(reference + departure.reshape(len(push), len(grid.times), -1))

    def _unexplained(self, reference: Array) -> Array:
        """A reference that moves acts as a push on the distance from it."""
        grid, n = self._design.grid, self._design.model.n
        driven = times(self._linearisation.driven, grid.moves(reference, n))
        return np.asarray(driven - grid.after_middles @ reference[..., :n])

    def _follow(self, setpoints: SetPoints) -> Array:
        """The feed-forward: from pushes on the distance from the reference, to a change of path.

        Steady states alone would make a plant lag a ramp, as Q and R would charge for the speed and
        the input that following takes. So the cost is measured from the path, from whatever start
        suits it, that is best when the set points' weights are far larger.
        """
        design, prediction = self._design, self._linearisation.prediction
        n, body = design.model.n, design.grid.knots
        steady = self._target.from_values
        stated = (steady[:, :n] @ design.task.cost.Q * steady[:, :n]).sum(1)
        # The far knots are too coarse to follow anything closely, and have no say in this step.
        ticks = np.array(design.grid.times)[body]
        soon = np.gradient(ticks) * np.exp(-2 * ticks / design.response_steps)
        weight = np.outer(soon, design.tuning.following * stated)
        # Pinned only at the samples, the input could swing from step to step and gain by it.
        knots = ticks[1:]
        bends = np.diff(np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None], axis=0)
        smooth = design.tuning.following**0.5 * np.outer(soon[2:-1], np.diag(design.task.cost.R))

        def rows(each: Array) -> Array:
            errors = weight[:, :, None] ** 0.5 * (setpoints.rows @ each[body, :n])
            swings = smooth[:, :, None] ** 0.5 * np.tensordot(bends, each[body[1:], n:], 1)
            return np.vstack([*errors, *swings])

        free, forced = rows(prediction.free), rows(prediction.forced)
        # The start is all but free. Any cost on it would be met by an input that makes up for it.
        values, vectors = np.linalg.eigh(self._linearisation.lqr.P / design.tuning.following)
        used, size = values > 1e-12 * values.max(), steady.shape[1]
        moves = np.hstack([forced, free[:, :size] @ vectors[:, used] / np.sqrt(values[used])])
        normal = moves.T @ moves + np.eye(moves.shape[1]) / 2
        corrections = -np.linalg.solve(normal, moves.T @ free[:, size:])[: forced.shape[1]]
        return np.asarray((prediction.forced.reshape(-1, forced.shape[1]) @ corrections).T)

    def pull(self, u: Array, asked: Asked) -> Array | None:
        """The corrections that a price or a proposal calls for. `u` is the command without them."""
        design = self._design
        forced = self._linearisation.prediction.forced[:, design.model.n :]
        if design.task.law == "filter":
            first = np.linalg.solve(forced[1, :, : u.shape[1]], (asked.proposed - u).T).T
            return np.pad(first, ((0, 0), (0, forced.shape[2] - u.shape[1])))
        if not design.task.cost.price:
            return None
        prices = asked.prices.reshape(len(asked.prices), -1)
        if design.task.cost.nominal:
            # The weights are not the user's, so the price is made to dwarf them in any currency.
            a_step = np.abs(asked.prices * design.input_units).max(2) / np.gradient(
                design.grid.times
            )
            prices = (
                prices * design.tuning.price_over_effort / (a_step.max(1, keepdims=True) + 1e-100)
            )
        return np.asarray(-prices @ forced.reshape(-1, forced.shape[2]))
