"""When the plan's matrices no longer suit what has been learned, and where to build the next.

A push that stands in for θ moves the plan, which moves the push. While that loop's gain is small
the matrices will do, as in the multi-level iteration of Bock, Diehl, Kostina and Schlöder. They are
built on a lattice of θ, so that runs of like plants share theirs.
"""

import numpy as np

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.steady import Target
from guardband.model import Array, Counts


def theta_at(design: Design, cell: Counts) -> Array:
    theta = np.zeros((*cell.shape[:-1], len(design.parameters)))
    theta[..., : cell.shape[-1]] = design.tuning.lattice_step**cell - 1.0
    return theta


class Lattice:
    """Measures how far a θ is from one linearisation."""

    def __init__(self, design: Design, linearisation: Linearisation) -> None:
        model, lqr, task, found = (
            linearisation.model,
            linearisation.lqr,
            design.task,
            design.parameters,
        )
        self._design, self._theta, n = design, linearisation.theta, model.n
        held, newer = np.split(found.regressors[:, :-1], [n + model.m], axis=1)
        steady = held + np.pad(newer, ((0, 0), (n, 0)))
        # How the regressors answer a push: in a step and in two, under the feedback, and at the set point.
        unit = np.diag(task.cost.R) ** -0.5
        B = (model.B + model.B_late) * unit
        weighed = B.T @ lqr.P[:n, :n]
        at_once = -unit[:, None] * np.linalg.lstsq(weighed @ B, weighed, rcond=1e-9)[0]
        self._as_input, self._steady, self._gains = (
            -at_once @ found.directions,
            steady,
            linearisation.gains,
        )
        fed_back = np.linalg.inv(np.eye(n + model.m) - model.closed_loop(lqr.K))[:, :n]
        target = Target(model, task.cost, task.inputs, task.goal.setpoints.rows)
        self._answers = np.array(
            [
                newer @ at_once,
                steady[:, n:] @ at_once,
                steady @ fed_back,
                steady @ target.from_push.T,
            ]
        )
        # A quick bound on the mismatch, which is all that most steps need.
        between = np.abs(self._answers @ found.directions)
        self._bound = np.sqrt(between * between.mT).max((0, 1))
        self._most = design.tuning.most_mismatch

    def gains(self, theta: Array) -> Array:
        """The gains on e that give a plant at θ the closed loop that the margins were made for."""
        n = self._design.model.n
        extra = (self._as_input * (theta - self._theta)[:, None]) @ self._steady
        strength = extra[:, None, :, n:] + np.eye(extra.shape[1])
        wanted = self._gains - (extra * (np.arange(extra.shape[2]) < n))[:, None]
        return np.asarray(
            wanted / strength if extra.shape[1] == 1 else np.linalg.solve(strength, wanted)
        )

    def mismatch(self, theta: Array) -> Array:
        """The largest gain of those loops, by the fourth powers of their eigenvalues."""
        directions = self._design.parameters.directions * (theta - self._theta)[:, None]
        loops = directions[:, None] @ self._answers
        twice = loops @ loops
        return np.asarray(np.abs((twice * twice.mT).sum((2, 3))).max(1) ** 0.25)

    def moved(self, cells: Counts, theta: Array) -> Counts | None:
        """Each run's cell from now on, if any has to move."""
        doubtful = np.flatnonzero(np.abs(theta - self._theta) @ self._bound > self._most)
        if len(doubtful):
            doubtful = doubtful[self.mismatch(theta[doubtful]) > self._most]
        if not len(doubtful):
            return None
        cells = cells.copy()
        cells[doubtful] = [self._nearby(cells[run], theta[run]) for run in doubtful]
        return cells

    def _nearby(self, cell: Counts, theta: Array) -> Counts:
        """Move the fewest terms, by the roundest steps, that leave a third of the mismatch."""
        tuning, each = self._design.tuning, np.eye(len(cell), dtype=bool)
        place = np.log1p(theta[: len(cell)]) / np.log(tuning.lattice_step)
        for stride in (4, 2, 1):
            snapped = stride * np.round(place / stride).astype(np.int64)
            while (snapped != cell).any():
                trials = np.where(each, snapped, cell)[snapped != cell]
                left = self.mismatch(theta + self._theta - theta_at(self._design, trials))
                cell = np.asarray(trials[left.argmin()], np.int64)
                if left.min() < self._most / 3:
                    return cell
        return cell
