"""What happened to one run, in its scenario's own names. Nothing here shapes a command."""

import numpy as np

from guardband.control.decision import Branch, Event, EventKind
from guardband.control.signals.notices import SignalReporter
from guardband.control.state import State
from guardband.control.step import Outcome, Stepper
from guardband.model.parameters import Kind

# A parameter is reported once it has moved by this many deviations, and by this share: of itself,
# or for a load, of the largest term on its state.
_DEVIATIONS, _LEAST_SHARE = 3.0, 0.08
# The change in the logarithm of a back-off that is worth a word, and what counts as none.
_WIDER, _AS_STATED = 0.2, 0.02


class Reporter:
    """It remembers what it has said, so that it says each thing once."""

    def __init__(self, stepper: Stepper) -> None:
        design = stepper.design
        self._stepper, self._stated, self._parameters = (
            stepper,
            design.model.stated,
            design.parameters,
        )
        self._theta, self._level = np.zeros(len(design.parameters)), np.zeros(len(design.owners))
        self._least = np.where(design.parameters.kinds == Kind.LOAD, 0, _LEAST_SHARE)
        self._blind: bool | None = None
        self._alarmed_at, self._outside, self._failed = -np.inf, False, False
        self.signals = SignalReporter(design, stepper.timeline)

    def report(self, state: State, outcome: Outcome) -> list[Event]:
        events = (
            self._sensors(state) + self._alarms(state, outcome) + self.signals.report(state.future)
        )
        failed = outcome.command.branch[0] == Branch.SAFE and not self._blind
        if failed and not self._failed:
            text = "the model or a signal gave a number that is not finite: sending the safe input"
            events.append(Event(EventKind.FAILED, text))
        self._failed = failed
        if len(self._parameters):
            events += self._learned(state) + self._margins(state, outcome) + self._limits(outcome)
        return events

    def _sensors(self, state: State) -> list[Event]:
        was_blind, self._blind = self._blind, bool(state.sensing.blind[0])
        if self._blind and not was_blind:
            silent = state.sensing.silent[0] >= self._stepper.estimator.timeout
            names = ", ".join(np.compress(silent, self._stated.outputs))
            return [Event(EventKind.SENSOR, f"no reading of {names}: sending the safe input")]
        if was_blind and not self._blind:
            return [Event(EventKind.SENSOR, "every sensor is reading: control resumes")]
        return []

    def _alarms(self, state: State, outcome: Outcome) -> list[Event]:
        alarm, tuning = outcome.sensed.alarm, self._stepper.design.tuning
        if not alarm or alarm.outlier[0]:
            return []
        name = self._stated.outputs[alarm.output[0]]
        if alarm.jump[0]:
            return [
                Event(
                    EventKind.JUMP,
                    f"{name} moved far more than noise explains: planning from there",
                )
            ]
        again, self._alarmed_at = state.tick - self._alarmed_at < tuning.windows[-1], state.tick
        if again or not len(self._parameters):
            return []
        return [
            Event(EventKind.CHANGE, f"{name} no longer follows the model: learning the plant again")
        ]

    def _learned(self, state: State) -> list[Event]:
        theta, variance = state.learned.theta[0], state.learned.covariance[0].diagonal()
        deviation = np.sqrt(np.maximum(variance, 0))
        news = np.abs(theta - self._theta) > np.maximum(_DEVIATIONS * deviation, self._least)
        if not news.any():
            return []
        terms, regressors = self._parameters.terms, state.estimate.regressors[0]
        largest = np.abs(self._parameters.as_loads * regressors).max(1, initial=0)
        news[terms:] &= np.abs(theta - self._theta)[terms:] > _LEAST_SHARE * largest
        events = []
        found, values = self._parameters, self._parameters.values(theta, variance)[0]
        for index in np.flatnonzero(news):
            value, subject, kind = theta[index], found.subjects[index], found.kinds[index]
            if kind == Kind.LOAD:
                text = f"{subject} is {value:+.3g} a second"
                self._least[index] = abs(value) / 2
            elif kind == Kind.DELAY:
                way = "sooner" if value < 0 else "later"
                text = f"{subject} acts {abs(values[index]):.2g} s {way} than stated"
            elif abs(value) < _LEAST_SHARE / 2:
                text = f"{subject} is as stated again"
            elif kind != Kind.FACTOR:
                text = f"{subject} is {values[index]:.3g}, where {found.nominal[index]:g} is stated"
            else:
                way = "weaker" if value < 0 else "stronger"
                text = f"{subject} is {abs(value):.0%} {way} than stated"
            self._theta[index] = value
            events.append(Event(EventKind.LEARNED, text))
        return events

    def _limits(self, outcome: Outcome) -> list[Event]:
        margins, was_outside = outcome.margins[0], self._outside
        self._outside = bool(outcome.command.outside[0] or (was_outside and margins.min() < 0))
        if was_outside or not self._outside:
            return []
        row = (margins / (outcome.command.backoff[0, 0] + 1e-100)).argmin()
        name = self._stepper.aim.goal.limits.names[row]
        text = f"{name} is exceeded by {-margins[row]:.3g}, more than noise explains: heading back"
        return [Event(EventKind.OUTSIDE, text)]

    def _margins(self, state: State, outcome: Outcome) -> list[Event]:
        names, adaptive = self._stepper.aim.goal.limits.names, outcome.command.backoff[0, 2]
        level = np.log1p(state.law.adaptation.widening[0] / np.maximum(self._stepper.aim.z[-1], 1))
        settled = (level < _AS_STATED) & (self._level > 0)
        events = []
        for row in np.flatnonzero((np.abs(level - self._level) > _WIDER) | settled):
            verb = "widened" if level[row] > self._level[row] else "relaxed"
            extent = "" if settled[row] else f"{adaptive[row]:.3g} more than "
            text = f"the back-off of {names[row]} is {verb} to {extent}the stated model's"
            events.append(Event(EventKind.MARGIN, text))
            self._level[row] = 0 if settled[row] else level[row]
        return events
