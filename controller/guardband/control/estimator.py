"""The Kalman filter, with missing, late and absurd readings.

Its covariance depends only on which readings came, so all runs share one.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.first_guess import VAGUEST, FirstGuess
from guardband.control.layout import Layout
from guardband.control.suspicion import Suspicion, median
from guardband.design.kalman import Correction, correction
from guardband.design.offline import Design
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.checks import MAX_MAGNITUDE

_MOST_LATE_STEPS = 200


@dataclass(slots=True)
class Update:
    """What this step's readings did to the estimate."""

    reading: Array  # [output, run]
    correction: Array  # [state, run]
    innovation: Array  # [output, run], whitened; 0 where there was no reading
    seen: NDArray[np.bool_]  # [output]
    added: Array  # the correction's covariance


@dataclass(slots=True)
class _Moment:
    """A recent tick, kept so that a late reading can be put where it belongs."""

    prior: Array
    P: Array
    y: Array
    posterior: Array


class Estimator:
    def __init__(self, scenario: Scenario, design: Design, layout: Layout) -> None:
        self._model, self._filter, self._layout = design.model, design.filter, layout
        model, m = design.model, design.model.m
        self._names = scenario.outputs
        self._timeout = max(1, int(scenario.sensor_timeout_s * scenario.rate_hz + 1e-9))
        self._steady_prior = self._predict(self._filter.steady.P)
        steady_sigma = np.sqrt(np.diag(self._steady_prior))
        self._near_steady = 0.01 * np.outer(steady_sigma, steady_sigma)
        self._first_guess = FirstGuess(scenario, design, self._steady_prior)
        self._all = np.ones(len(model.C), bool)

        push = np.outer(model.offset, layout.rows(layout.one))
        push += self._filter.bias_push @ layout.rows(layout.bias)
        self.transition = model.A @ layout.rows(layout.estimate) + push
        oldest = layout.inputs.start
        self.transition[:, oldest : oldest + 2 * m] += np.hstack([model.B_late, model.B])
        # The state at the end of the dead time, from the estimate and the inputs in transit.
        self.ahead, power, total = np.zeros_like(push), np.eye(model.n), 0 * model.A
        for back in range(model.delay):
            newer = layout.last_input.start - back * m
            self.ahead[:, newer - m : newer + m] += power @ np.hstack([model.B_late, model.B])
            power, total = model.A @ power, total + power
        self.ahead += power @ layout.rows(layout.estimate) + total @ push

    def reset(self, runs: int) -> None:
        self.P = self._steady_prior
        self.steady = False
        self._started, self._trust_initial = False, True
        self._silent = np.full(len(self._all), self._timeout)
        self.suspicion = Suspicion(np.zeros(runs, bool))
        self._recent: deque[_Moment] = deque(maxlen=min(self._timeout, _MOST_LATE_STEPS) + 1)

    @property
    def lost(self) -> list[str]:
        """The outputs that have never spoken, or have been silent past the time-out."""
        if self.steady:
            return []
        return [self._names[each] for each in np.flatnonzero(self._silent >= self._timeout)]

    @property
    def calm(self) -> bool:
        """The next complete, plausible reading needs only `steady_update`."""
        return self.steady and not (self.suspicion.unproven or self.suspicion.alerted)

    @property
    def vagueness(self) -> float:
        """The largest ratio of an error's variance to its steady value."""
        return float((np.diag(self.P) / np.diag(self._filter.steady.P)).max())

    def steady_update(self, state: Array, y: Array) -> Update:
        steady = self._filter.steady
        prior = self.transition @ state
        if self._filter.exact:
            change = innovation = y - prior
            state[self._layout.estimate] = y
        else:
            innovation = y - self._model.C @ prior
            change = steady.gain @ innovation
            state[self._layout.estimate] = prior + change
        return Update(y, change, steady.whiten @ innovation, self._all, self._filter.added)

    def update(self, state: Array, y: Array, age: NDArray[np.intp] | None, tick: int) -> Update:
        """Move the estimate on one tick. `y` is [output, run], and NaN where nothing came."""
        suspicion = self.suspicion
        usable, suspicion.jumped = np.abs(y) <= MAX_MAGNITUDE, False
        if age is None and self.calm and usable.all():
            update = self.steady_update(state, y)
            if self._filter.exact:
                return update
            if (doubted := suspicion.glitches(self._surprise(state, update.innovation))).any():
                state[self._layout.estimate] -= update.correction * doubted
                update.correction[:, doubted] = update.innovation[:, doubted] = 0
            return update
        age = np.zeros(len(y), np.intp) if age is None else age
        usable &= (age < self._timeout)[:, None]
        seen, y = np.asarray(usable.any(1)), np.where(usable, y, np.nan)
        if (self._silent[seen] >= self._timeout).any():
            suspicion.unproven = self._model.n
        self._silent = np.where(seen, age, np.minimum(self._silent + 1, self._timeout))
        self.steady = False
        if self._silent.min() >= self._timeout or not np.abs(self.P).max() < MAX_MAGNITUDE**2:
            self._forget(state)
            seen[:] = False
            return Update(y, 0 * state[self._layout.estimate], np.zeros(y.shape), seen, 0 * self.P)
        if suspicion.groping and seen.any() and not suspicion.blames_estimate(tick):
            suspicion.note_progress(self.vagueness)
        return self._refilter(state, y, seen, age, tick)

    def _forget(self, state: Array) -> None:
        """With no reading to go on, the next one starts the filter afresh."""
        self._trust_initial &= not self._started
        if not self._started or not (np.abs(state[self._layout.estimate]) < MAX_MAGNITUDE).all():
            state[self._layout.estimate] = self._first_guess.unread(self._trust_initial)[0]
        self._started, self.P = False, self._steady_prior
        self._silent[:] = self._timeout
        self._recent.clear()

    def skip(self, state: Array, ticks: int) -> int:
        """How many of these missed ticks are worth predicting through."""
        if ticks < self._timeout:
            return ticks
        self.steady = False
        self._forget(state)
        return 0

    def _refilter(
        self, state: Array, y: Array, seen: NDArray[np.bool_], age: NDArray[np.intp], tick: int
    ) -> Update:
        predicted, predicted_P = self._prior(state, y, seen)
        recent = self._recent
        recent.append(_Moment(predicted, predicted_P, np.full(y.shape, np.nan), predicted))
        slot = len(recent) - 1 - np.minimum(age, len(recent) - 1)
        first = int(slot[seen].min(initial=len(recent) - 1))
        innovation, shift, P = np.zeros(y.shape), 0 * predicted, recent[first].P
        for index in range(first, len(recent)):
            moment, fresh = recent[index], seen & (slot == index)
            if index > first:
                moment.prior, moment.P = moment.prior + self._model.A @ shift, self._predict(P)
            moment.y[fresh] = y[fresh]
            posterior, P, whitened = self._fuse(state, moment, fresh, tick)
            shift, moment.posterior = posterior - moment.posterior, posterior
            innovation[fresh] = whitened[fresh]
        state[self._layout.estimate] = posterior
        self.P = P
        self.suspicion.unproven -= bool(self.suspicion.unproven and seen.any())
        if seen.all() and not age.any():
            recent.clear()
            if (np.abs(P - self._filter.steady.P) <= self._near_steady).all():
                self.P, self.steady = self._filter.steady.P, True
                self.suspicion.clear()
        return Update(y, posterior - predicted, innovation, seen, predicted_P - P)

    def _fuse(
        self, state: Array, moment: _Moment, fresh: NDArray[np.bool_], tick: int
    ) -> tuple[Array, Array, Array]:
        """The estimate after this tick's readings, its covariance, and the whitened innovation."""
        seen = ~np.asarray(np.isnan(moment.y).all(1))
        whitened = np.zeros(moment.y.shape)
        if not seen.any():
            return moment.prior, moment.P, whitened
        innovation = np.nan_to_num(moment.y[seen] - self._model.C[seen] @ moment.prior, copy=False)
        step = self._correction(moment.P, seen)
        whitened[seen] = step.whiten @ innovation
        if self._filter.exact and seen.all():
            return (
                np.where(np.isnan(moment.y), moment.prior, moment.y),
                self._filter.steady.P,
                whitened,
            )
        if fresh.any() and not self._filter.exact:
            suspicion, surprise = self.suspicion, self._surprise(state, whitened)
            suspicion.look_for_a_jump(surprise, tick, self._model.unstable)
            if not suspicion.blames_estimate(tick):
                ignored = suspicion.glitches(surprise)
                moment.y[:, ignored], innovation[:, ignored], whitened[:, ignored] = np.nan, 0, 0
            elif widening := suspicion.widening(surprise):
                # Any part of the estimate may be what is wrong.
                most = VAGUEST * np.diag(self._steady_prior)
                moment.P = moment.P + np.diag(np.minimum(widening * np.diag(moment.P), most))
                step = self._correction(moment.P, seen)
                whitened[seen] = step.whiten @ innovation
        return moment.prior + step.gain @ innovation, step.P, whitened

    def _prior(self, state: Array, y: Array, seen: NDArray[np.bool_]) -> tuple[Array, Array]:
        if self._started and self._hopelessly_off(state, y):
            self._started = self._trust_initial = False
            self.suspicion.unproven = self._model.n
            self._recent.clear()
        if self._started:
            return self.transition @ state, self._predict(self.P)
        self._started = True
        mean, P, blind = self._first_guess.prior(y, seen, self._trust_initial)
        if blind:
            self.suspicion.start_groping()
        return mean, P

    def _hopelessly_off(self, state: Array, y: Array) -> bool:
        """No widening would bridge this gap, so the old estimate is better dropped."""
        if self._filter.exact or not (self.suspicion.groping or self.suspicion.alerted):
            return False
        gap = np.nan_to_num(y - self._model.C @ state[self._layout.estimate], copy=False)
        return median(np.abs(self._filter.steady.whiten @ gap).max(0)) > VAGUEST

    def _predict(self, P: Array) -> Array:
        return self._model.A @ P @ self._model.A.T + self._filter.W

    def _correction(self, P: Array, seen: NDArray[np.bool_]) -> Correction:
        return correction(P, self._model.C[seen], self._filter.V[seen][:, seen])

    def _surprise(self, state: Array, whitened: Array) -> Array:
        """Each run's largest innovation, in standard deviations of the noise seen so far."""
        return np.asarray((np.abs(whitened) / state[self._layout.noise_scale]).max(0))

    def snapshot(self) -> dict[str, Any]:
        recent = [
            [each.prior, each.P, np.nan_to_num(each.y), np.isnan(each.y), each.posterior]
            for each in self._recent
        ]
        flags = [self.steady, self._started, self._trust_initial]
        return {
            "P": self.P,
            "silent": self._silent,
            "flags": flags,
            "suspicion": self.suspicion.snapshot(),
            "recent": recent,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.P = np.array(saved["P"], float).reshape(self.P.shape)
        self._silent[:] = saved["silent"]
        self.steady, self._started, self._trust_initial = saved["flags"]
        self.suspicion.restore(saved["suspicion"])
        self._recent.extend(
            _Moment(np.array(prior), np.array(P), np.where(gaps, np.nan, y), np.array(posterior))
            for prior, P, y, gaps, posterior in saved["recent"]
        )
