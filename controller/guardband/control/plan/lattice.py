"""When the plan's matrices no longer suit the plant, and where to build the next.

A push that stands in for what they miss moves the plan, which moves the push. While that loop's
gain is small the matrices will do, as in a multi-level iteration. They are built on a lattice of θ
and of operating points, so that runs of like plants share theirs.
"""

import numpy as np

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.steady import Target
from guardband.model import Array, Counts


class Mismatch:
    """Measures how far transition matrices [run, state, z] are from one linearisation."""

    def __init__(self, design: Design, linearisation: Linearisation) -> None:
        model, lqr, task = linearisation.model, linearisation.lqr, design.task
        n, m, size = model.n, model.m, model.n + model.m
        self._own, self._gains = model.transition[:, : size + m], linearisation.gains
        # From a held state to (x, older input, newer input), with the input unchanged.
        self._steady = steady = np.vstack([np.eye(size), np.eye(size)[n:]])
        # How those answer a push: in a step and in two, under the feedback, and at the set point.
        unit = np.diag(task.cost.R) ** -0.5
        B = (model.B + model.B_late) * unit
        weighed = B.T @ lqr.P[:n, :n]
        self._at_once = at_once = (
            -unit[:, None] * np.linalg.lstsq(weighed @ B, weighed, rcond=1e-9)[0]
        )
        fed_back = np.linalg.inv(np.eye(size) - model.closed_loop(lqr.K))[:, :n]
        target = Target(model, task.cost, task.inputs, task.goal.setpoints.rows)
        self._answers = np.array(
            [
                np.pad(at_once, ((size, 0), (0, 0))),
                steady[:, n:] @ at_once,
                steady @ fed_back,
                steady @ target.from_push.T,
            ]
        )

    def gain(self, transition: Array) -> Array:
        """The gain on e that gives such a plant the closed loop that the margins were made for."""
        n = len(self._own)
        extra = self._at_once @ (self._own - transition[..., : len(self._steady)]) @ self._steady
        strength = extra[:, :, n:] + np.eye(extra.shape[1])
        wanted = self._gains[0] - extra * (np.arange(extra.shape[2]) < n)
        # An input that does nothing just here, or acts the other way, gets no endless gain.
        usable = np.linalg.det(strength) > 0.1 ** extra.shape[1]
        strength[~usable], wanted[~usable] = np.eye(extra.shape[1]), self._gains[0]
        return np.asarray(
            wanted / strength if extra.shape[1] == 1 else np.linalg.solve(strength, wanted)
        )

    def of(self, transition: Array, other: Array | None = None) -> Array:
        """The largest gain of those loops, by the fourth powers of their eigenvalues."""
        columns = slice(len(self._steady))
        apart = transition[..., columns] - (self._own if other is None else other[..., columns])
        loops = apart[..., None, :, :] @ self._answers
        twice = loops @ loops
        return np.asarray(np.abs((twice * twice.mT).sum((-2, -1))).max(-1) ** 0.25)


class Lattice:
    """A cell counts steps in θ, and for a curved model in (x, u, disturbances) too."""

    def __init__(self, design: Design, first: Mismatch) -> None:
        found, model = design.parameters, design.model
        self._found, self._tuning, self._origin = found, design.tuning, model.operating_point
        self._logged, self._step = found.factors[: found.terms], np.log(design.tuning.lattice_step)
        # Each row moves z by a step, with the older and the newer input together.
        each = np.eye(len(self._origin))[:-1]
        each[model.n : model.n + model.m] += each[model.n + model.m : model.n + 2 * model.m]
        each = np.delete(each, np.s_[model.n + model.m : model.n + 2 * model.m], 0)
        strides = [self._stride(first, way) for way in each] if found.curved else []
        self._strides = np.reshape([way for way in strides if way.any()], (-1, len(self._origin)))
        self.size = found.terms + len(self._strides)

    def _stride(self, first: Mismatch, way: Array) -> Array:
        """The move that makes as much mismatch as a step in θ, or none if no move makes much."""
        moves = 2.0 ** np.arange(-40, 40, 0.5)[:, None] * way
        theta = np.zeros(len(self._found))
        with np.errstate(all="ignore"):
            both = [
                first.of(self._found.transition(self._origin + s * moves, theta)) for s in (1, -1)
            ]
        enough = np.fmax(*both) > self._step + first.of(
            self._found.transition(self._origin[None], theta)
        )
        return np.asarray(moves[enough.argmax()] * enough.any())

    def transition(self, cell: Counts) -> Array:
        terms, theta = self._found.terms, np.zeros((*cell.shape[:-1], len(self._found)))
        steps = self._step * cell[..., :terms]
        theta[..., :terms] = np.where(self._logged, np.expm1(steps), steps)
        return self._found.transition(self._origin + cell[..., terms:] @ self._strides, theta)

    def nearby(self, mismatch: Mismatch, cell: Counts, z: Array, theta: Array) -> Counts:
        """Move the fewest coordinates, by the roundest steps, that leave little mismatch."""
        each, wanted = np.eye(len(cell), dtype=bool), self._found.transition(z, theta)
        theta = theta[: self._found.terms]
        steps = np.where(self._logged, np.log1p(theta * self._logged), theta) / self._step
        place = np.append(steps, self._strides @ (z - self._origin) / (self._strides**2).sum(1))
        for stride in (4, 2, 1):
            snapped = stride * np.round(np.clip(place, -1e9, 1e9) / stride).astype(np.int64)
            while (snapped != cell).any():
                trials = np.where(each, snapped, cell)[snapped != cell]
                left = np.nan_to_num(mismatch.of(wanted[None], self.transition(trials)), nan=np.inf)
                cell = np.asarray(trials[left.argmin()], np.int64)
                if left.min() < self._tuning.left_mismatch:
                    return cell
        return cell
