"""All that the plan is asked, as vectors over its horizon."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.control.plan.schedule import Bounds
from guardband.control.signals.timeline import Timeline
from guardband.control.state import Runs, State
from guardband.design.offline import Design
from guardband.model import Array
from guardband.model.problem import Goal


@dataclass(slots=True)
class Asked:
    """The first axis is the run. Where it has one row, that serves them all."""

    g: Array  # [checkpoint, limit]
    excess: Array  # by how much g overstates the limit at the checkpoint itself
    g_variance: Array  # that of a bound that is only forecast
    caps: Array  # [input point, cap]
    signals: Array  # [checkpoint, signal]
    setpoints: Array  # [knot, set point]
    ramps: Array  # the same, with their jumps left out
    disturbances: Array  # [interval, disturbance], up to the tail
    in_transit: Array  # [disturbance]: their mean over the dead time
    deviations: Array  # [interval, disturbance]: their σ, with the dead time first if there is one
    prices: Array  # [checkpoint, input]: what a unit of the planned input there costs in all
    proposed: Array  # [input]

    def of(self, runs: Runs) -> "Asked":
        if isinstance(runs, slice):
            return self
        arrays = (getattr(self, name) for name in self.__slots__)
        return Asked(*(each if len(each) == 1 else each[runs] for each in arrays))


class Outlook:
    """Signals are sampled at every tick nearby, and several times in each far interval."""

    def __init__(self, design: Design, timeline: Timeline) -> None:
        grid, self._design, self._timeline = design.grid, design, timeline
        times, spans = np.array(grid.times), np.diff(grid.times)
        counts = np.minimum(spans, design.tuning.samples)
        each = zip(times, spans, counts, strict=False)
        inner = [time + np.arange(count) * span // count for time, span, count in each]
        self._ticks = np.concatenate([*inner, times[-1:]])
        self._at = np.append(0, np.cumsum(counts))
        self._counts, self._tail = counts[:, None], grid.knots[-1]
        self._knots, self._middles = self._at[grid.knots], grid.middles
        # A checkpoint answers for the steps up to its neighbours, so no limit slips between two.
        self._of_states = np.column_stack([self._at[:-1] + 1, [*self._at[2:], self._at[-1] + 1]])
        points = self._at[[0, *grid.input_points]]
        self._of_inputs = np.column_stack([points[:-1], [*points[2:] - 1, points[-1]]])
        hours = np.repeat(spans / counts, counts) * design.model.stated.period_s / 3600
        self._billed = (grid.interpolation(self._ticks[:-1] + 1.0) * hours[:, None]).T
        self._steady: tuple[Bounds, Asked] | None = None

    def varies(self, goal: Goal) -> bool:
        """Whether a plan can go out of date although the plant does just as planned."""
        task = self._design.task
        steady = task.law == "default" and not (task.signals or self._timeline.disturbances)
        return not steady or bool(task.cost.price or goal.caps.names or goal.limits.curved)

    def asked(self, state: State, goal: Goal, bounds: Bounds, proposed: Array) -> Asked:
        if self._steady and self._steady[0] is bounds:
            return self._steady[1]
        timeline, future, delay = self._timeline, state.future, self._design.model.delay
        ahead = timeline.values(future, self._ticks + delay)
        unlagged = timeline.values(future, self._ticks) if delay else ahead
        limits, at = goal.limits, ahead[:, self._at]
        g, own, g_variance = bounds.g[None], bounds.own[None], np.zeros((1, 1, 1))
        if limits.signals:
            signalled = limits.bounds(0, ahead, fixed=False)
            g = np.maximum(g, _most(signalled, self._of_states))
            own = np.maximum(own, signalled[:, self._at[1:]])
            sigma = timeline.deviations(future, self._ticks[self._at[1:]] + delay)
            g_variance = limits.bounds(0, sigma, fixed=False) ** 2
            g_variance[np.isinf(g_variance)] = 0
        caps = goal.caps.bounds(goal.caps.stage(state.tick + self._ticks), unlagged)
        setpoints = ramps = goal.setpoints.values.at(ahead[:, self._knots])
        if goal.setpoints.values.places:
            smooth = timeline.values(future, self._ticks[self._knots] + delay, jumps=False)
            ramps = goal.setpoints.values.at(smooth)
        pushes = np.add.reduceat(timeline.pushes(ahead[:, :-1]), self._at[:-1], 1) / self._counts
        middles = np.append([delay / 2] * bool(delay), self._middles + delay)
        price = self._design.task.cost.price
        asked = Asked(
            g,
            g - own,
            g_variance,
            _most(caps.reshape(-1 if caps.size else 1, *caps.shape[-2:]), self._of_inputs),
            at,
            setpoints,
            ramps,
            pushes[:, : self._tail],
            timeline.pushes((unlagged[:, 0] + ahead[:, 0]) / 2),
            timeline.deviations(future, middles)[..., timeline.disturbances],
            self._billed @ price.at(unlagged[:, :-1]) if price else np.zeros((1, 0, 0)),
            proposed,
        )
        self._steady = None if self.varies(goal) else (bounds, asked)
        return asked


def _most(values: Array, windows: NDArray[np.intp]) -> Array:
    """The largest of [run, sample, row] in each window of samples."""
    padded = np.concatenate([values, values[:, -1:]], axis=1)
    return np.maximum.reduceat(padded, windows.ravel(), 1)[:, ::2]
