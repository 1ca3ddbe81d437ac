"""One tick of a two-stage Kalman filter (Friedland, "Treatment of bias in recursive filtering").

The first stage is the filter for x if θ were right. With V the sensitivity of its error to θ, its
whitened innovation is ν = M (true θ - θ) + noise, where M = whiten C V. The second stage is least
squares on that:

    S = M P_θ M' + noise,    K = P_θ M' S⁻¹,    θ += K ν,    x += kick ν + (V - kick M) K ν.
"""

from dataclasses import dataclass, replace

import numpy as np

from guardband.control.estimate.change_detector import Alarm, ChangeDetector
from guardband.control.estimate.covariance_reset import after_change, after_jump, likeliest_loads
from guardband.control.estimate.instruments import Instruments
from guardband.control.estimate.start import Guess, any_rest, expected, restarted, stated_start
from guardband.control.state import Estimate, Learned, Moment
from guardband.design.kalman import Correction, correction, whitener
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.linear import times


@dataclass(frozen=True, slots=True)
class Innovation:
    """A tick's readings against a prediction. Outputs with no reading have zeros."""

    first_stage: Correction
    value: Array  # ν
    M: Array  # [output, window, parameter]
    noise: Array  # the variance of each part of ν if θ were known
    whiten: Array  # the inverse root of S
    residual: Array  # ν, with θ's share of its variance taken out


@dataclass(frozen=True, slots=True)
class Filtered:
    """A tick's outcome."""

    estimate: Estimate
    learned: Learned
    correction: Array  # the part of it that the new θ does not explain
    root: Array  # under the stated noise, that part's covariance is at most root root'
    alarm: Alarm | None


class TwoStageFilter:
    """It changes nothing that it is given, so a tick can be filtered again."""

    def __init__(self, design: Design) -> None:
        tuning, found = design.tuning, design.parameters
        self._design, self._model, self._filter = design, design.model, design.filter
        self._detector, self._instruments = ChangeDetector(design), Instruments(design)
        self._stated, self._any_rest = stated_start(design), any_rest(design)
        self._prior, self._drift = (
            np.diag(design.prior),
            1 / (tuning.drift_time * design.response_steps),
        )
        # A change begins some time before it shows, so each window answers for the next longer one.
        self._fade = np.vstack([[1.0], self._detector.fade[1:], self._detector.fade[-1:]])
        self._least, self._most = design.theta_range
        self._outputs, self._identity = np.eye(len(design.model.C)), np.eye(len(found))
        sigma = np.sqrt(np.diag(design.filter.prior))
        self._near_steady = tuning.near_steady * np.outer(sigma, sigma)

    def first(self, runs: int) -> tuple[Estimate, Learned]:
        guess, q, tuning = self._stated or self._any_rest, len(self._prior), self._design.tuning
        windows = (runs, len(tuning.windows), len(self._outputs))
        regressors = (runs, len(self._design.parameters.owners))
        estimate = Estimate(
            x=np.tile(guess.x, (runs, 1)),
            P=np.tile(guess.P, (runs, 1, 1)),
            sensitivity=np.zeros((runs, self._model.n, len(self._fade), q)),
            regressors=np.zeros(regressors),
            recent=np.zeros(regressors),
            heading=np.zeros(regressors),
            followed=np.zeros(regressors),
            instruments=np.zeros(regressors),
            trends=np.zeros(windows),
            started=np.zeros(runs, bool),
            steady=np.zeros(runs, bool),
            as_stated=np.full(runs, self._stated is not None),
            doubted=np.ones(runs, bool),
            since_alarm=np.full(runs, tuning.relapse),
        )
        return estimate, Learned(
            np.zeros((runs, q)), np.tile(self._prior, (runs, 1, 1)), np.ones(windows)
        )

    def step(self, moment: Moment) -> Filtered:
        y, seen, design = moment.y, moment.seen, self._design
        noise = self._detector.noise(moment.learned.noise_level)
        prior, learned = self._predict(moment, noise)
        if not prior.started.all():
            prior = self._start(prior, learned, y, seen, noise)
        innovation = self._innovate(prior, learned, y, seen, noise)
        alarm = self._detector.watch(prior, learned, innovation.residual, seen)
        if alarm:
            if alarm.change.any() and len(self._prior):
                prior, learned = after_change(design, prior, learned, innovation.M, alarm)
            if not self._filter.exact:
                sudden, first = (
                    alarm.jump | (alarm.change & (alarm.window == 0)),
                    innovation.first_stage,
                )
                prior = after_jump(
                    design, prior, sudden, y, first.whiten, innovation.value, self._any_rest
                )
            seen = seen & ~alarm.outlier[:, None]
            innovation = self._innovate(prior, learned, y, seen, noise)
        updated = self._learn(prior, learned, innovation, alarm)
        return self._update(
            prior, updated, updated.theta - learned.theta, innovation, y, seen, alarm
        )

    def drifted(self, learned: Learned, ticks: float) -> Learned:
        """What was learned is trusted less as time passes."""
        share = -np.expm1(-ticks * self._drift)
        covariance = learned.covariance + share * (self._prior - learned.covariance)
        return Learned(learned.theta, covariance, learned.noise_level)

    def _predict(self, moment: Moment, noise: Array) -> tuple[Estimate, Learned]:
        last, theta, model = moment.estimate, moment.learned.theta, self._model
        found, z = self._design.parameters, np.concatenate([last.x, moment.drive], axis=1)
        x, regressors = found.expand(z, theta)
        if found.curved:
            # Where the equations are not finite, the plant is taken to stand still.
            x, regressors = np.where(np.isfinite(x), x, last.x), _finite(regressors)
        prior = self._instruments.followed(last, regressors, np.sqrt(noise.max(1)))
        prior.x, prior.P = x, self._filter.prior
        prior.sensitivity = found.effects(prior.instruments)[:, :, None]
        if self._filter.exact and last.steady.all():
            prior.sensitivity = np.repeat(prior.sensitivity, len(self._fade), 2)
        else:
            A = found.transition(z, theta)[:, :, : model.n]
            A = _finite(A) if found.curved else A
            V = (A @ _flat(last.sensitivity)).reshape(last.sensitivity.shape)
            prior.sensitivity = prior.sensitivity + V * self._fade
            if not last.steady.all():
                P = A @ last.P @ A.mT + self._filter.W
                prior.P = np.where(last.steady[:, None, None], prior.P, P)
        return prior, self.drifted(moment.learned, 1)

    def _start(
        self, prior: Estimate, learned: Learned, y: Array, seen: Flags, noise: Array
    ) -> Estimate:
        """From the stated start if the readings bear it out, or else from any steady state."""
        waiting, as_stated = ~prior.started, prior.as_stated
        prior = restarted(prior, waiting, self._any_rest)
        if self._stated:
            trial = self._innovate(restarted(prior, waiting, self._stated), learned, y, seen, noise)
            as_stated = as_stated & (np.abs(trial.value).max(1) <= self._design.tuning.gate)
            prior = restarted(prior, waiting & as_stated, self._stated)
        if self._filter.exact:
            prior = restarted(prior, waiting & seen.all(1), Guess(y, self._filter.prior))
        started, doubted = prior.started | seen.any(1), prior.doubted | waiting
        return replace(prior, started=started, as_stated=as_stated & ~started, doubted=doubted)

    def _innovate(
        self, prior: Estimate, learned: Learned, y: Array, seen: Flags, noise: Array
    ) -> Innovation:
        V, first = self._filter.V, self._filter.steady
        error, C = self._error(prior, y, seen)
        if not seen.all():
            C, error = C * seen[:, :, None], np.where(seen, error, 0)
            V = np.where(seen[:, :, None] & seen[:, None], V, self._outputs)
        if C.ndim > 2 or prior.P.ndim > 2:
            first = correction(prior.P, C, V)
        M = first.whiten @ C @ _flat(prior.sensitivity)
        M, value = M.reshape(*y.shape, *prior.sensitivity.shape[2:]), times(first.whiten, error)
        if not learned.covariance.any():
            return Innovation(first, value, M, noise, noise[:, None] ** -0.5 * self._outputs, value)
        from_theta = M[:, :, 0] @ learned.covariance @ M[:, :, 0].mT
        whiten = whitener(from_theta * (1 + self._bend(learned)) + noise[:, None] * self._outputs)
        return Innovation(first, value, M, noise, whiten, times(whiten, value) * np.sqrt(noise))

    def _error(self, prior: Estimate, y: Array, seen: Flags) -> tuple[Array, Array]:
        """The readings less their prediction, and C. A curved sensor is linearised at x̂."""
        predicted, C = expected(self._design, prior.x)
        error = y - predicted
        for _ in range(self._design.tuning.sensor_passes if C.ndim > 2 else 0):
            move = times(correction(prior.P, C, self._filter.V).gain, error * seen)
            predicted, C = expected(self._design, prior.x + move)
            error = y - predicted + times(C, move)
        return error, C

    def _bend(self, learned: Learned) -> Array | float:
        """Equations are not linear in θ. The second-order term's variance, over the first's.

        Without it, one large move would leave the filter sure of a θ that is some percent off.
        """
        if not self._model.stated.equations:
            return 0.0
        variances = learned.covariance.diagonal(0, 1, 2)[:, : self._design.parameters.terms]
        return np.asarray(self._design.tuning.second_order * variances.sum(1)[:, None, None])

    def _learn(
        self, prior: Estimate, learned: Learned, innovation: Innovation, alarm: Alarm | None
    ) -> Learned:
        """The second stage, with its covariance in Joseph's form."""
        M, P, theta = innovation.M[:, :, 0], learned.covariance, learned.theta
        if P.any():
            K = P @ M.mT @ innovation.whiten.mT @ innovation.whiten
            K = self._to_loads(K, prior)
            if alarm:
                K[alarm.jump] = 0
            taken = K @ M
            kept, bent = self._identity - taken, self._bend(learned) * taken @ P @ taken.mT
            P = kept @ P @ kept.mT + bent + (K * innovation.noise[:, None]) @ K.mT
            P = (P + P.mT) / 2
            theta = self._within_range(theta + times(K, innovation.value), P)
        if len(self._prior) and (creep := self._detector.creep(prior, learned)) is not None:
            loads = likeliest_loads(self._design, innovation.M[:, :, -1], creep)
            growth = np.pad(loads**2, ((0, 0), (self._design.parameters.terms, 0)))
            P = P + growth[:, None] * self._identity / self._design.tuning.windows[-1]
        return Learned(theta, P, learned.noise_level)

    def _to_loads(self, K: Array, prior: Estimate) -> Array:
        """Outside a manoeuvre the terms stay as they are, and the loads take their correction.

        This is Schmidt's consider filter: Joseph's form keeps the covariance true for any gain.
        """
        found, resting = self._design.parameters, ~prior.heading[:, None].any(2, keepdims=True)
        withheld = K[:, : found.terms] * resting
        as_loads = (found.as_loads * prior.instruments[:, None]) @ found.owners[:, : found.terms]
        K[:, found.terms :] += as_loads @ withheld
        K[:, : found.terms] -= withheld
        return K

    def _within_range(self, theta: Array, P: Array) -> Array:
        """The likeliest θ whose terms are within their range, if one of them is not."""
        within = np.minimum(np.maximum(theta, self._least), self._most)
        for run in np.flatnonzero((within != theta).any(1)):
            worst = np.abs(within[run] - theta[run]).argmax()
            pull = (within[run, worst] - theta[run, worst]) / (P[run, worst, worst] + 1e-300)
            within[run] = np.clip(theta[run] + P[run, worst] * pull, self._least, self._most)
        return within

    def _update(
        self,
        prior: Estimate,
        learned: Learned,
        change: Array,
        innovation: Innovation,
        y: Array,
        seen: Flags,
        alarm: Alarm | None,
    ) -> Filtered:
        """The first stage, and what the change of θ adds to it."""
        first, M, steady = innovation.first_stage, innovation.M, self._filter.steady.P
        V = prior.sensitivity - (first.kick @ _flat(M)).reshape(prior.sensitivity.shape)
        x = prior.x + times(first.kick, innovation.value) + times(V[:, :, 0], change)
        # Near its steady value, P takes that value, and the first stage costs nothing more.
        settled = (np.abs(first.P - steady) <= self._near_steady).all((-2, -1)) & prior.started
        if self._filter.exact:
            x, V = np.where(seen, y, x), np.where(seen[:, :, None, None], 0, V)
        else:
            terms = np.abs(learned.theta[:, : self._design.parameters.terms])
            settled &= terms.max(1, initial=0) <= self._design.tuning.most_mismatch
            settled &= not (self._design.parameters.curved or self._model.stated.sensor)
        prior.x, prior.sensitivity, prior.steady = x, V, settled
        prior.P = np.where(settled[:, None, None], steady, first.P)
        unexplained = innovation.value - times(M[:, :, 0], change)
        return Filtered(prior, learned, times(first.kick, unexplained), first.kick, alarm)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _flat(windows: Array) -> Array:
    """[run, row, window, parameter] as one wide matrix for each run."""
    return windows.reshape(*windows.shape[:2], -1)
