"""Noticing that the model is wrong, and making up for it.

Once a block of steps, it looks at the innovations' mean (a bias), at their width, at the width of
each limit's noise (which colour changes), and at violations in surplus of the risk (anything else).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.backstops import Stickiness, Surplus
from guardband.control.bands import Bands
from guardband.control.easing import Easing
from guardband.control.estimator import Estimator, Update
from guardband.control.goal import Goal
from guardband.control.layout import consecutive
from guardband.control.suspicion import GATE
from guardband.control.tracker import BLOCK, MeanTracker, VarianceTracker
from guardband.design.linear import powers, variances
from guardband.model import Array

_SLIGHT = 0.04  # standard deviations
# Violations are counted only if the estimate shows this much of a limit's spread.
_LEAST_VISIBLE = 0.2
# A bias must outlast the filter's answer to a gust by this factor.
_SETTLINGS = 4


class Monitor:
    def __init__(self, goal: Goal, estimator: Estimator) -> None:
        self._goal, self._layout = goal, goal.layout
        design = goal.design
        self._p, self._limits = len(design.model.C), len(goal.limits.names)
        self._noisy = 0 if design.filter.exact else self._p
        self._innovations, self._readings, self._noises, self._margins = consecutive(
            self._p, self._noisy, self._limits, self._limits
        )
        lags = sorted({int(lag) - 1 for lag in np.geomspace(1, design.horizon + 1, 60)})
        self._decay = powers(goal.spread.closed, lags)
        self._spans = np.diff([*lags, lags[-1] + 1])[:, None]
        inputs = np.eye(design.model.m, len(goal.spread.closed), design.model.n)
        self._input_share = self._shares(inputs)
        self._block_decay = powers(goal.spread.closed, list(range(1, BLOCK + 1)))
        # A new bias moves the estimate and the reference. e takes that up, to spare the plan.
        lag = design.filter.bias_lag
        ahead = (
            estimator.ahead[:, goal.layout.estimate] @ lag + estimator.ahead[:, goal.layout.bias]
        )
        ahead = np.pad(ahead, ((0, design.model.m), (0, 0)))
        self._error_shift = goal.spread.in_every_copy(ahead - goal.bias_response)
        self._h: Array | None = None
        self.bands = Bands(goal)

    def reset(self, state: Array) -> None:
        runs, channels = state.shape[1], self._p + self._limits
        self._bias, self._width = MeanTracker(self._p, runs), VarianceTracker(channels, runs)
        self._surplus, self._sticky = Surplus(self._limits, runs), Stickiness(self._noisy, runs)
        self._reported = np.zeros(self._limits)
        self._handed = np.zeros_like(state[self._layout.error])
        self.block = np.zeros((BLOCK, self._margins.stop, runs))
        self._missing, self._gave_way = np.zeros(self._p), np.zeros(runs)
        self.filled = 0
        self.bands.reset(runs)
        self.set_reserve(state)

    def set_reserve(self, state: Array) -> None:
        """Wider noise, or an input weaker than stated, calls for more input in reserve."""
        layout = self._layout
        wider = np.sqrt(self._input_share @ state[layout.noise_scale] ** 2)
        state[layout.reserve] = self._goal.reserve(state[layout.bias], wider)

    def watch(self, stage: int) -> None:
        """Take on the limits now in force."""
        goal, layout = self._goal, self._layout
        h = goal.limits.h[stage]
        if self._h is None or not np.array_equal(h, self._h):
            self._describe(h)
        self._g, self._z, self._risk = goal.limits.g[stage], goal.z[stage], goal.risk[stage]
        self.bands.watch(h, self._g, self._z * self._sigma)
        # The estimate wanders less than the state, so it is held to a line further in.
        backoff = np.outer(self._z * self._sigma, layout.rows(layout.one))
        backoff += layout.rows(layout.widening)
        margin = h @ layout.rows(layout.estimate) - np.outer(self._g, layout.rows(layout.one))
        noise = self._noise @ layout.rows(layout.error)
        self._observe = np.vstack([noise, margin - (1 - self._visible[:, None]) * backoff])

    def _describe(self, h: Array) -> None:
        """The statistics of each limit's noise under the stated model."""
        design, spread = self._goal.design, self._goal.spread
        self._h, self._sigma = h, spread.sigma(h) + 1e-150
        self.easing, noise = Easing(self._goal, h), spread.lift(h)
        self._noise = noise / np.sqrt(variances(noise, spread.covariance) + 1e-300)[:, None]
        hidden = variances(h, design.filter.steady.P) / self._sigma**2
        self._visible = np.sqrt(np.maximum(1 - hidden, 0))
        rows, spans = self._noise @ self._decay, self._spans
        correlation = np.einsum("tik,ki->ti", rows, spread.covariance @ self._noise.T)
        steps_a_sample = 2 * (spans * correlation**2).sum(0) - 1
        burst = 2 * (spans * np.maximum(correlation, 0) ** 3).sum(0) - 1
        self._burst = np.maximum(burst, 1)[:, None]
        self._steps_a_sample = np.append(np.ones(self._p), np.maximum(steps_a_sample, 1))[:, None]
        # A quantiser whose variance is all of the stated one errs by up to √3 standard deviations.
        half_quantum = np.sqrt(3 * np.diag(design.model.V))
        self._quantum_backoff = np.abs(h @ design.filter.sensor_offset * half_quantum)[
            :, : self._noisy
        ]
        self._share = self._shares(self._noise)

    def _shares(self, rows: Array) -> Array:
        """How much of the variance of each row of e comes from each innovation."""
        kicks = self._goal.spread.carry @ self._goal.design.filter.kick
        share = (self._spans[:, :, None] * (rows @ self._decay @ kicks) ** 2).sum(0) + 1e-300
        return np.asarray(share / share.sum(1, keepdims=True))

    def entry(self, state: Array, update: Update) -> Array:
        """What is kept of one step."""
        return np.concatenate(
            [update.innovation, update.reading[: self._noisy], self._observe @ state]
        )

    def record(
        self, state: Array, update: Update, gave_way: NDArray[np.bool_], covariance: Array | None
    ) -> None:
        """`covariance` is e's, if that is not the steady one."""
        self.block[self.filled] = self.entry(state, update)
        if covariance is not None:
            wider = np.sqrt(variances(self._noise, covariance))
            self.block[self.filled, self._noises] /= np.maximum(wider, 1)[:, None]
        self._missing += ~update.seen
        self._gave_way += gave_way
        self.filled += 1

    def disregard_block(self) -> None:
        """What led up to a jump of the state says nothing about the model."""
        self.filled = 0
        self._missing[:] = self._gave_way[:] = 0

    def review(self, state: Array, jumped_lately: bool) -> list[str]:
        """Act on a full block. Returns what changed for the first run, in words."""
        layout, level = self._layout, self.bands.level[0]
        readings = (BLOCK - self._missing)[:, None]
        bias, biased, innovations = self._find_bias(state, readings, jumped_lately)
        variance = self._variance(state, innovations, readings, biased)
        widening = self.bands.fit(self._widening(variance, readings))
        # Each change stirs the plan for a few steps, so slight ones wait until they add up.
        slight = np.abs(widening - state[layout.widening]) < _SLIGHT * self._sigma[:, None]
        np.copyto(widening, state[layout.widening], where=slight & (widening > 0))

        state[layout.noise_scale] = np.sqrt(variance[: self._p])
        if bias.any() or (widening != state[layout.widening]).any():
            self._apply(state, bias, np.maximum(widening, 0))
        self.set_reserve(state)
        self.disregard_block()
        events = self._report(state, bool(biased[0]))
        if self.bands.level[0] != level:
            events.append(f"the feedback is now {self.bands.level[0]} steps stiffer, to fit a band")
        return events

    def _find_bias(
        self, state: Array, readings: Array, jumped_lately: bool
    ) -> tuple[Array, NDArray[np.bool_], Array]:
        """The change in the bias, the runs where it jumped, and the innovations left as noise."""
        scale, settling = state[self._layout.noise_scale], self._goal.design.filter.bias_steps
        innovations = self._without_lone_outliers(self.block[:, self._innovations], scale)
        mean = innovations.sum(0) / BLOCK
        # If a jump has just been allowed for and they are still far out, the cause will last.
        passing = (np.abs(mean) < GATE / 2 * scale) | (not jumped_lately)
        bias, found = self._bias.update(mean, scale, _SETTLINGS * settling * passing)
        if settling > 2:
            # A filter that lags has innovations that drift, which is not wider noise.
            drift = mean * BLOCK / np.maximum(readings, 1)
            innovations = (innovations - drift) * (innovations != 0)
        return bias, np.asarray(found.any(0)), innovations

    def _widening(self, variance: Array, readings: Array) -> Array:
        """Each limit's back-off beyond the stated model's."""
        p, sigma = self._p, self._sigma[:, None]
        factor = np.sqrt(np.maximum(self._share @ variance[:p], variance[p:]))
        margins, doubted = self.block[:, self._margins], self._width.following
        count = (margins < 0).sum(0) * (self._visible[:, None] > _LEAST_VISIBLE)
        if (excused := (self._gave_way > 0) & ~doubted).any():
            # A start or a gust that lands outside a limit says nothing against the model.
            count *= ~excused | (margins.min(0) > -GATE * sigma)
        helpless = self._gave_way == BLOCK
        penalty = self._surplus.update(count, self._risk[:, None], self._burst, helpless, doubted)
        widening = ((factor - 1) * self._z[:, None] + factor * penalty) * sigma
        if self._noisy:
            sticky = self._sticky.update(self.block[:, self._readings], readings)
            widening += self._quantum_backoff @ sticky
        return np.asarray(widening)

    def _variance(
        self, state: Array, innovations: Array, readings: Array, biased: NDArray[np.bool_]
    ) -> Array:
        """That of each innovation, then of each limit's noise, over the stated one; at least 1."""
        noises = self.block[:, self._noises]
        if self._handed.any():
            # The monitor's own doing is not noise; counting it would feed on itself.
            noises -= self._noise @ self._block_decay @ self._handed
            self._handed[:] = self._block_decay[-1] @ self._handed
        if self.bands.level.any():
            noises /= self.bands.narrowed
        squares = [np.einsum("tcr,tcr->cr", each, each) for each in (innovations, noises)]
        counts = np.concatenate([readings, np.full((self._limits, 1), BLOCK)])
        present = counts / BLOCK
        if biased.any():
            # Nor is what a bias did before it was found.
            self._handed[:, biased] = state[self._layout.error, biased]
            present = present * ~(biased & (np.arange(len(counts)) >= self._p)[:, None])
        mean_squares = np.concatenate(squares) / np.maximum(counts, 1)
        doubted = biased | self._surplus.doubtful
        self._width.update(mean_squares, present, self._steps_a_sample, doubted)
        return np.maximum(self._width.variance, 1)

    def _without_lone_outliers(self, innovations: Array, scale: Array) -> Array:
        """One gust says little about the noise; a block that is mostly outliers does."""
        most = GATE * scale
        wild = np.maximum(innovations.max(0), -innovations.min(0)) > most
        if wild.any():
            values = innovations[:, wild]
            # Steps with no reading are zeros, and have no say in what is typical.
            size = np.nanmedian(np.where(values == 0, np.nan, np.abs(values)), axis=0)
            most = np.maximum(most[wild], 3 * size)
            innovations[:, wild] = np.clip(values, -most, most)
        return innovations

    def _apply(self, state: Array, bias: Array, widening: Array) -> None:
        """Make the changes so that they come in at the feedback's pace, not as a jolt."""
        goal, layout, easing = self._goal, self._layout, self.easing
        bound = (self._g + self._z * self._sigma)[:, None]
        before = easing.mean(state) - bound - state[layout.widening]
        state[layout.bias] += bias
        state[layout.estimate] += goal.design.filter.bias_lag @ bias
        state[layout.error] += self._error_shift @ bias
        state[layout.mean] += goal.bias_response[: goal.design.model.n] @ bias
        state[layout.widening] = widening
        after = easing.mean(state) - bound - widening
        # A mean that rests on its bound moves with it, either way.
        resting = (np.abs(before) < 0.01 * self._sigma[:, None]) & (goal.rest.prices > 0)[:, None]
        shortfall = np.where(resting, before - after, np.maximum(np.minimum(before, 0) - after, 0))
        self._handed -= easing.hand_to_feedback(state, shortfall)

    def _report(self, state: Array, biased: bool) -> list[str]:
        events = []
        if biased:
            push = self._goal.design.filter.bias_push @ state[self._layout.bias, 0]
            worst = int(np.abs(push / np.sqrt(np.diag(self._goal.design.filter.W))).argmax())
            name = self._goal.scenario.model.states[worst]
            events.append(f"the model is biased: allowing for {push[worst]:+.3g} a step on {name}")
        widening = state[self._layout.widening, 0]
        level = np.log1p(widening / (np.maximum(self._z, 1) * self._sigma))
        settled = (level < 0.02) & (self._reported > 0)
        for row in np.flatnonzero((np.abs(level - self._reported) > 0.2) | settled):
            name = self._goal.limits.names[row]
            verb = "widened" if level[row] > self._reported[row] else "relaxed"
            extent = f"{widening[row]:.3g} more than " * (not settled[row])
            events.append(f"the back-off of {name} is {verb} to {extent}the stated model's")
            self._reported[row] = 0 if settled[row] else level[row]
        return events

    def _memory(self) -> list[NDArray[Any]]:
        parts = (self._bias, self._width, self._surplus, self._sticky)
        own = [self._reported, self._missing, self._gave_way, self._handed, self.bands.level]
        return [*(array for part in parts for array in part.memory()), *own]

    def snapshot(self) -> dict[str, Any]:
        block = self.block[: self.filled]
        return {"memory": self._memory(), "block": np.nan_to_num(block), "gaps": np.isnan(block)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.filled = len(saved["block"])
        block = np.where(saved["gaps"], np.nan, saved["block"])
        for array, values in zip(
            [*self._memory(), self.block[: self.filled]], [*saved["memory"], block], strict=True
        ):
            array[:] = np.reshape(values, array.shape)
