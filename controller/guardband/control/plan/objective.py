"""What the plan would do with no limits: follow set points, a price, or a proposed command."""

import numpy as np

from guardband.control.plan.feed_forward import FeedForward, keen_design
from guardband.control.signals.outlook import Asked
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.policy_iteration import Lqr
from guardband.design.steady import Target
from guardband.model import Array
from guardband.model.linear import extended, times
from guardband.model.problem import Cost, SetPoints


class Objective:
    """The cost is measured from a reference: the steady state for what is asked at each knot."""

    def __init__(
        self,
        design: Design,
        linearisation: Linearisation,
        setpoints: SetPoints,
        target: Target,
        like: "Objective | None" = None,
    ) -> None:
        model, grid, prediction = linearisation.model, design.grid, linearisation.prediction
        self._design, self._linearisation, self._target = design, linearisation, target
        self._free = prediction.free.reshape(-1, prediction.free.shape[2]).T.copy()
        self._at_rest = model.transition[:, : model.n + 2 * model.m]
        self._moving = bool(setpoints.values.places or model.stated.disturbances)
        self._before = np.maximum(np.array(grid.knots) - 1, 0)
        self._feed_forward = None
        if setpoints.values.places:
            self._keen: tuple[Cost, Lqr] = (
                like._keen if like else keen_design(design, linearisation, setpoints, target)
            )
            self._feed_forward = FeedForward(design, linearisation, *self._keen)

    def free_path(
        self, start: Array, unsettled: Array, theta: Array, push: Array, last: Array, asked: Asked
    ) -> tuple[Array, Array]:
        """From the held state `start`, under these pushes [run, interval, state].

        `last` is the push that the tail's own matrices miss. `unsettled` is the feed-forward's
        state, which is given back as it will be at the next step.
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
        if self._feed_forward:
            # No plant can follow a jump, so Q and R alone say how to take one.
            jumps = asked.setpoints - asked.ramps
            jumped = grid.between_knots @ (jumps - jumps[:, :1]) @ self._target.from_values
            of_jumps = self._unexplained(jumped).reshape(len(jumped), -1)
            ahead, unsettled = self._feed_forward.path(unsettled, passing - of_jumps)
            reference, passing = reference + ahead, np.broadcast_to(of_jumps, passing.shape)
        departure = np.concatenate([start - reference[:, 0], passing], axis=1) @ self._free
        return reference + departure.reshape(len(push), len(grid.times), -1), unsettled

    def _unexplained(self, reference: Array) -> Array:
        """A reference that moves acts as a push on the distance from it."""
        grid, n = self._design.grid, self._design.model.n
        driven = times(self._linearisation.driven, grid.moves(reference, n))
        return np.asarray(driven - grid.after_middles @ reference[..., :n])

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
