"""What the plan leaves unused, for the feedback and for the coarseness of its own far knots."""

import numpy as np

from guardband.design.feedback import input_sigmas
from guardband.design.offline import Design
from guardband.model import Array


class Reserve:
    """The first step keeps none, so the plant always has its whole input when it needs it."""

    def __init__(self, design: Design, step_sigma: Array) -> None:
        """`step_sigma` is each input's σ of change over a step."""
        tuning, grid, inputs = design.tuning, design.grid, design.task.inputs
        self._inputs, self._tuning, unstable = inputs, tuning, design.model.unstable
        self._sigmas = input_sigmas(design.task.goal.limits, tuning)
        times = np.array(grid.times)[:, None]
        waited = times[grid.input_points] - 1
        kept = (waited > 0) & (unstable or len(design.owners) > 0)
        span = np.nan_to_num(inputs.high - inputs.low, posinf=0)
        ramp = span * np.minimum(waited / tuning.reserve_ramp, 1)
        on_the_way, at_rest = tuning.unstable_reserve if unstable else (tuning.least_reserve, 0)
        self._least, self._at_rest = on_the_way * ramp, at_rest * ramp
        self._most = np.where(kept, tuning.most_reserve * np.where(span > 0, span, np.inf), 0)

        # How far each input may move between knots, and how much of that may go on making way.
        least, most, making_way = tuning.rate_reserve
        self.travel = None
        if np.isfinite(inputs.max_step).any():
            share = np.clip(self._sigmas * step_sigma / inputs.max_step, least, most)
            spans = np.array(grid.spans)[:, None]
            self.travel = spans * inputs.max_step * (1 - np.where(kept[: len(spans)], share, 0))
        self._pace = np.where(waited > 0, making_way * np.maximum(waited, 1) * inputs.max_step, 0)

        coarse = np.clip((times[1:] - 3) / tuning.reserve_ramp, 0, 1)
        self._of_clearance = coarse * (tuning.limit_reserve if len(design.owners) > 1 else 0)

    def input_range(self, sigma: Array, resting: Array, last: Array) -> tuple[Array, Array]:
        """The lowest and highest input at each point, given the σ of the feedback there.

        At most half the room at rest is kept, so any rest within the input's limits can be reached.
        """
        low, high, last = self._inputs.low, self._inputs.high, last[:, None]
        wanted = np.minimum(np.maximum(self._sigmas * sigma, self._least), self._most)
        lowest = low + np.maximum(np.minimum(wanted, (resting - low)[:, None] / 2), self._at_rest)
        highest = high - np.maximum(
            np.minimum(wanted, (high - resting)[:, None] / 2), self._at_rest
        )
        if self.travel is None:
            return lowest, highest
        # A slew-limited input takes time to make way.
        lowest = np.maximum(np.minimum(lowest, last + self._pace), low)
        return lowest, np.minimum(np.maximum(highest, last - self._pace), high)

    def limits(self, room: Array, clearance: Array, sigma: Array) -> Array:
        """How far inside each bound to aim, given the room with no correction, and that at rest.

        A soft row gives a little. And a limit may cap the braking for another, and then needs slack
        as an input does.
        """
        of_sigma, of_deficit = self._tuning.aim_inside
        give = of_sigma * sigma - of_deficit * np.minimum(room.min(1, keepdims=True), 0)
        return np.asarray(give + self._of_clearance * np.maximum(clearance, 0)[:, None])
