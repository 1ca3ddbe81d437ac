"""One run's ordinary step as a single matrix product.

With the filter and Σ steady and the active set unchanged, every stage of a step is linear. Running
those same stages on an identity matrix gives their product, along with checks that say whether
the step was indeed ordinary. If it was not, the product is thrown away and the stages run as usual.
"""

from functools import partial

import numpy as np
from scipy.linalg.blas import dgemv

from guardband.control.default_law import DefaultLaw
from guardband.control.layout import consecutive
from guardband.control.planner import AffineLaw
from guardband.control.runs import Runs
from guardband.control.screen import Screen
from guardband.control.suspicion import GATE
from guardband.control.tracker import BLOCK
from guardband.model import Array

# Beyond this much state, mostly dead time, one dense product is slower than the stages.
MOST_STATE = 800
_KEPT_NUMBERS = 2_000_000
# Checks with more coefficients than this are worth screening.
_SCREEN_FROM = 15_000


class _Stages:
    """A step up to the plan, as a function of (state, measurement)."""

    def __init__(self, runs: Runs, law: DefaultLaw) -> None:
        size = runs.layout.size
        self.state, y = np.split(np.eye(size + len(runs.goal.design.model.C)), [size])
        update = runs.estimator.steady_update(self.state, y)
        law.follow(self.state, update.correction)
        self.entry, gate = (
            law.monitor.entry(self.state, update),
            self.state[runs.layout.noise_scale],
        )
        self.gates = np.vstack([GATE * gate - update.innovation, GATE * gate + update.innovation])


class _Map:
    """Rows acting on (carried state, measurement, 1); what only the monitor writes joins the 1."""

    def __init__(self, rows: Array, columns: list[int], slow: slice) -> None:
        self._slow = rows[:, slow].copy()
        self.matrix = np.asfortranarray(rows[:, [*columns, 0]])

    def fold(self, slow: Array) -> Array:
        self.matrix[:, -1] = self._slow @ slow
        return self.matrix


class Shortcut:
    """While it is engaged, the run's state lives here; `release` hands it back."""

    def __init__(self, runs: Runs, law: DefaultLaw) -> None:
        self._runs, self._law = runs, law
        layout, model = runs.layout, runs.goal.design.model
        n, m, p, limits = model.n, model.m, len(model.C), len(runs.goal.limits.names)
        everything = np.arange(layout.size)
        inputs = everything[layout.inputs][0 if model.B_late.any() else m :]
        self._carried = np.concatenate(
            [everything[layout.error], everything[layout.estimate], inputs]
        )
        self._columns = [*self._carried, *range(layout.size, layout.size + p)]
        self._slow = slice(layout.bias.start, layout.size)
        self.vector = np.ones(len(self._columns) + 1)
        self.carried, self.y = self.vector[: -p - 1], self.vector[-p - 1 : -1]
        self.last_input = self.carried[-m:]

        error = len(law.goal.spread.closed)
        sizes = (
            m,
            n,
            error,
            n,
            len(inputs) - m,
            m,
            limits,
            limits,
            limits,
            law.monitor.block.shape[1],
        )
        _, self._mean, noise, estimate, _, u, *margins, self._entry = consecutive(*sizes)
        self._planned_size, self.next = noise.stop, slice(noise.start, u.stop)
        self.checks = slice(self._entry.stop, None)
        self.decision_parts = [u, *margins, estimate, self._mean]

        self._maps: dict[bytes, tuple[_Map, Screen | None]] = {}
        self._version = -1
        self._stages: _Stages | None = None
        self._last_active, self._repeats = b"", 0
        self._last_mean = np.zeros(n)
        self.outputs: list[Array] = []
        self.steps_left, self.after_stages = 0, False

    def _compose(self, affine: AffineLaw) -> tuple[_Map, Screen | None]:
        runs, layout = self._runs, self._runs.layout
        stages = self._stages = self._stages or _Stages(runs, self._law)
        state, m = stages.state.copy(), len(self.last_input)
        planned = state[layout.planned].copy()
        command, checks = np.split(affine.matrix(), [m])
        u = command @ planned
        margins = runs.readout(state, u)[1:4]
        layout.push_input(state, u)
        rows = [planned[: self._mean.stop], state[self._carried], *margins, stages.entry]
        screen = None
        if len(checks) * len(self.vector) > _SCREEN_FROM:
            moving = planned[: self._planned_size, [*self._columns, 0]]
            screen = Screen(runs.goal, checks, moving, self._entry.start)
            rows.append(state[layout.one])  # so that there is always a check
        else:
            rows += [stages.gates, checks @ planned]
        return _Map(np.vstack(rows), self._columns, self._slow), screen

    def get_ready(self) -> None:
        """Do what the next step needs but does not have to wait for a reading to do."""
        if self.outputs:
            self._renew()
        elif self.after_stages:
            self._engage()

    def _engage(self) -> None:
        """After an ordinary step by the stages, stand ready to take the next."""
        runs, law, self.after_stages = self._runs, self._law, False
        mean = runs.state[runs.layout.mean, 0].copy()
        self._drift, self._last_mean = mean - self._last_mean, mean
        if law.monitor.filled == BLOCK:
            law.prepare(runs.state, runs.tick)
        active, problem = law.active, law.planner.problem
        if runs.blind or not law.ordinary or active is None or law.events or law.bounds_stale:
            return
        if law.schedule.version != self._version:
            self._version, self._repeats = law.schedule.version, 0
            self._maps.clear()
            self._stages = None
        key = active.tobytes()
        self._repeats = self._repeats + 1 if key == self._last_active else 1
        self._last_active = key
        if key not in self._maps:
            if self._repeats < 3 or law.schedule.quiet_until() < runs.tick + 5:
                return
            if len(self._maps) * len(self.vector) * len(problem.slack) > _KEPT_NUMBERS:
                del self._maps[next(iter(self._maps))]
            self._maps[key] = self._compose(law.planner.law(active))
        self._map, self.screen = self._maps[key]
        self._take_state()

    def _take_state(self) -> None:
        runs, law = self._runs, self._law
        state = runs.state[:, 0]
        matrix = self._map.fold(state[self._slow])
        if self.screen is not None:
            matrix = self.screen.add_near_checks(matrix, state, self._drift)
        # Unlike numpy's, this product is silent about a reading that is not finite.
        self.multiply = partial(dgemv, 1.0, matrix)
        state.take(self._carried, out=self.carried)
        self.steps_left = min(BLOCK - law.monitor.filled, law.schedule.quiet_until() - runs.tick)

    def release(self) -> None:
        runs, monitor, count = self._runs, self._law.monitor, len(self.outputs)
        self.steps_left, self.after_stages = 0, False
        if count:
            outputs = np.array(self.outputs)
            mean = outputs[-1, self._mean]
            self._drift, self._last_mean = (mean - self._last_mean) / count, mean
            runs.state[self._carried, 0] = outputs[-1, self.next]
            runs.state[runs.layout.mean, 0] = mean
            monitor.block[monitor.filled : monitor.filled + count, :, 0] = outputs[:, self._entry]
            monitor.filled += count
            runs.tick += count
            self.outputs.clear()

    def _renew(self) -> None:
        """At the end of a block: let the monitor review it, and go on if it has no news."""
        runs, law = self._runs, self._law
        self.release()
        if runs.tick < law.schedule.quiet_until():
            law.prepare(runs.state, runs.tick)
            if not law.events:
                self._take_state()
