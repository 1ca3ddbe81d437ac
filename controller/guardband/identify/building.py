"""A fit and the user's goals as a scenario."""

import math

import numpy as np
from msgspec.structs import replace

from guardband.controller import Controller
from guardband.identify import defaults
from guardband.identify.fitted import WIDEST
from guardband.identify.goals import Goals
from guardband.identify.noise import step_covariance
from guardband.identify.result import Identified
from guardband.identify.rig import carried_over
from guardband.model import Array
from guardband.scenario import Scenario, scenario_from_dict, scenario_to_dict
from guardband.scenario.checks import MAX_DELAY_STEPS, MAX_RATE_HZ
from guardband.scenario.schema import Input, Measurement, Model

# States times parameters. A step on equations slows with this, and one on matrices far less.
_MOST_EFFECTS = 100


def build_scenario(found: Identified, goals: Goals, name: str) -> tuple[Scenario, list[str]]:
    """The scenario, and warnings about it. A rig keeps its own name, which names its socket."""
    recording, goals = found.recording, goals.spelled_as(found.recording)
    scenario, warnings = carried_over(recording)
    if recording.rig is None:
        scenario = replace(scenario, name=name, rate_hz=_default_rate(found))
    scenario = replace(
        scenario,
        rate_hz=scenario.rate_hz if goals.rate_hz is None else goals.rate_hz,
        input=_input_tables(found, goals, scenario),
        constraint=goals.constraints(recording.outputs, scenario.constraint),
        setpoint={**scenario.setpoint, **goals.setpoint},
        signal=defaults.signals(found) | scenario.signal,
    )
    scenario = _checked(scenario)
    scenario = replace(scenario, setpoint=scenario.setpoint or defaults.setpoints(found, scenario))
    share = scenario.model.uncertainty if goals.uncertainty is None else goals.uncertainty
    model = _model(found, scenario.period_s, share, goals.matrices)
    named = found.model.parameters if model.equations else {}
    scenario = replace(
        scenario,
        model=model,
        parameter={name: each.stated(share) for name, each in named.items()},
        measurement=Measurement(
            recording.outputs,
            C=found.model.C.tolist(),
            noise_covariance=_digits(found.model.sensor_variance, 4).tolist(),
        ),
        cost=defaults.weights(found, scenario),
        initial=defaults.start(found, scenario),
    )
    scenario = _checked(scenario)
    Controller(scenario)  # a scenario that cannot be designed is refused here, and not written
    if share and not model.uncertainty:
        warnings.append(
            "The dead times differ and the model is written as matrices, so model.uncertainty is "
            "0: the controller learns loads, but not gains or lags. Fit again if the plant changes."
        )
    return scenario, warnings + defaults.unreachable(found, scenario)


def _checked(scenario: Scenario) -> Scenario:
    return scenario_from_dict(scenario_to_dict(scenario))


def _default_rate(found: Identified) -> float:
    """The recording's own, at which its noise was measured."""
    most = min(MAX_RATE_HZ, 0.9 * MAX_DELAY_STEPS / (found.model.delay_s or 1e-9))
    period_s = max(found.grid.period_s, 1 / most)
    # A clock that is meant to tick every 3 s, or at 30 Hz, runs a little off.
    for rate_hz in (float(f"{1 / period_s:.2g}"), 1 / float(f"{period_s:.2g}")):
        if abs(rate_hz * period_s - 1) < 0.005:
            return rate_hz
    return float(f"{1 / period_s:.3g}")


def _input_tables(found: Identified, goals: Goals, rig: Scenario) -> dict[str, Input]:
    tables = {}
    for index, name in enumerate(found.recording.inputs):
        u = found.grid.u[index]
        rests = [o.response.rest[index] for o in found.outputs if o.response.from_rest]
        recorded = _digits(np.array([min([u.min(), *rests]), max([u.max(), *rests])]), 9)
        tables[name] = goals.input_table(
            name, rig.input.get(name, Input()), tuple(recorded.tolist())
        )
    return tables


def _model(found: Identified, period_s: float, uncertainty: float, matrices: bool) -> Model:
    """As equations in named parameters, unless the model is joint or too large for that."""
    model, recording = found.model, found.recording
    W = step_covariance(model.A, model.intensity, period_s)
    # The diagonal is raised by more than rounding can take away, so that W stays semidefinite.
    W += np.diag(1e-4 * np.diag(W))
    stated = Model(
        states=model.states,
        inputs=recording.inputs,
        time="continuous",
        noise_covariance=_digits(W, 7).tolist(),
        delay_s=float(f"{model.delay_s:.4g}"),
        uncertainty=uncertainty,
    )
    if 0 < len(model.equations) * len(model.parameters) <= _MOST_EFFECTS and not matrices:
        return replace(stated, equations={**model.equations})
    # One share then stands for every coefficient, so it is that of the least sure gain.
    error = max((p.error / p.size for p in model.parameters.values() if p.signed), default=0)
    B, E = np.hsplit(_digits(model.B, 9), [len(recording.inputs)])
    share = max(round(min(math.hypot(uncertainty, error), WIDEST), 2), uncertainty)
    # It would stand for a dead time's stand-in too, which a factor on one row makes unstable.
    stand_ins = bool(model.equations) and not model.initial_variance.all()
    return replace(
        stated,
        uncertainty=0.0 if stand_ins else share,
        A=_digits(model.A, 9).tolist(),
        B=B.tolist(),
        offset=_digits(model.offset, 9).tolist(),
        disturbances=recording.disturbances,
        E=E.tolist() if E.size else None,
    )


def _digits(values: Array, count: int) -> Array:
    return np.reshape([float(f"{value:.{count}g}") + 0.0 for value in values.flat], values.shape)
