"""The weights, set points, signals and start of a fitted scenario, where none are stated."""

import numpy as np
from scipy.signal import correlate

from guardband.identify.lags import derivatives
from guardband.identify.response import Response
from guardband.identify.result import Identified
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.schema import Cost, Initial
from guardband.scenario.signals import ForecastError, Signal

# An input's cost beside that of the error it can correct. It makes a first-order plant about
# five times faster, which leaves room for the errors of a fitted model.
_EFFORT = 0.04
# An integrator is given this many times its dead time and lags to correct an error.
_PATIENCE = 15
# How far inside a limit, as a share of the output's recorded range, a default value is put.
_INSIDE = 0.05


def _spans(found: Identified) -> Array:
    return np.asarray(np.nanmax(found.grid.y, 1) - np.nanmin(found.grid.y, 1))


def weights(found: Identified, scenario: Scenario) -> Cost:
    """Each output with a set point counts by its recorded range, each input by its effect."""
    spans, count = _spans(found), len(found.recording.inputs)
    u = found.grid.u[:count]
    ranges = np.ptp(np.c_[u, found.before[:count]], axis=1)
    if found.joint:  # Bryson's rule, with the sizes that the recording's own controller allowed
        on_states = (spans.max() / spans) ** 2 @ found.model.C
        return Cost(Q=_rounded(on_states), R=_rounded((spans.max() / np.ptp(u, 1)) ** 2))
    on_output = (
        np.array(
            [
                1.0 if output.name in scenario.setpoint else 1e-4 * output.response.integrators
                for output in found.outputs
            ]
        )
        * (spans.max() / spans) ** 2
    )
    effects = np.array([_effect(output.response, scenario.period_s) for output in found.outputs])
    on_input = _EFFORT * on_output @ effects[:, :count] ** 2
    # An input with no effect on a weighted output must still cost something.
    on_input = np.maximum(on_input, 1e-3 * (on_input * ranges**2).max() / ranges**2)
    return Cost(Q=_rounded(on_output @ found.model.C), R=_rounded(on_input))


def _rounded(values: Array) -> list[float | list[float]]:
    return [float(f"{value:.3g}") for value in values]


def _effect(response: Response, period_s: float) -> Array:
    """How far a unit step of each input moves the output, in the time it has to do so."""
    lags_s = response.delays_s.max() + np.sum(1 / abs(response.poles[response.poles != 0]))
    horizon_s = _PATIENCE * (lags_s + 3 * period_s)
    if not response.integrators:
        horizon_s = min(horizon_s, 5 * response.time_constants_s[0] + period_s)
    step_s = horizon_s / 1000
    powers = derivatives(response.poles * step_s, np.ones((1, 1000)), np.zeros(1))[:-1, 0]
    return np.asarray(abs(response.numerators_per(step_s) @ powers).max(1))


def setpoints(found: Identified, scenario: Scenario) -> dict[str, float]:
    """The middle of the recording, for as many outputs as the inputs can set."""
    limits = np.array([[each.min, each.max] for each in scenario.input_limits])
    recorded = np.c_[found.grid.u, found.before] if _rested(found) else found.grid.u
    middle = np.clip((recorded.min(1) + recorded.max(1))[: len(limits)] / 2, *limits.T)
    wanted = _inside(found, scenario, _resting_outputs(found, middle))
    reach = np.array([o.response.gain[: len(limits)] for o in found.outputs]) * np.ptp(
        limits, axis=1
    )
    sizes = np.linalg.norm(reach, axis=1)
    reach /= sizes[:, None] + 1e-300
    # First come the outputs that would wander off without a set point.
    wander = sizes / _spans(found) if found.joint else np.isinf(found.gain).any(1) * 1.0
    chosen: list[int] = []
    for index in np.argsort(-wander, kind="stable"):
        if np.linalg.matrix_rank(reach[[*chosen, index]], tol=0.05) > len(chosen):
            chosen.append(int(index))
    digits = 2 - np.floor(np.log10(_spans(found))).astype(int)
    return {found.outputs[i].name: round(float(wanted[i]), digits[i]) for i in sorted(chosen)}


def start(found: Identified, scenario: Scenario) -> Initial:
    """At rest under the safe input, which is how a plant is found, but inside its limits."""
    model = found.model
    y = _inside(found, scenario, _resting_outputs(found, np.array(scenario.safe_input)))
    # The other states, and inputs, that leave the least movement at these outputs.
    mean, others = y @ model.C, ~model.C.any(0)
    free = np.c_[model.A[:, others], model.B[:, : len(scenario.safe_input)]]
    sizes = np.linalg.norm(free, axis=0) + 1e-300
    pushed = model.A @ mean + model.B @ np.r_[scenario.safe_input, _typical(found)] + model.offset
    mean[others] = (np.linalg.lstsq(free / sizes, -pushed)[0] / sizes)[: others.sum()]
    mean[abs(mean) < 1e-9 * abs(mean).max()] = 0
    return Initial([float(f"{value:.7g}") for value in mean], _rounded(model.initial_variance))


def unreachable(found: Identified, scenario: Scenario) -> list[str]:
    """A warning for each set point that no input within its limits can hold."""
    limits = np.array([[each.min, each.max] for each in scenario.input_limits])
    limits, texts = np.r_[limits, np.c_[_typical(found), _typical(found)]], []
    for output in [] if found.joint else found.outputs:
        response, wanted = output.response, scenario.setpoint.get(output.name)
        reach = response.gain[:, None] * (limits - response.rest[:, None])
        low, high = response.level + reach.min(1).sum(), response.level + reach.max(1).sum()
        if (
            isinstance(wanted, float | int)
            and not response.integrators
            and not low <= wanted <= high
        ):
            texts.append(
                f"{output.name}: the inputs' limits can hold it between {low:.4g} and {high:.4g}, "
                f"not at the set point {wanted:g}. Widen them with --min and --max."
            )
    return texts


def signals(found: Identified) -> dict[str, Signal]:
    """Each disturbance as a reading that strays from its mean as it did in the recording."""
    recording, tables = found.recording, {}
    for name, d in zip(recording.disturbances, found.grid.u[len(recording.inputs) :], strict=True):
        memory = correlate(d - d.mean(), d - d.mean())[len(d) - 1 :]
        time_s = found.grid.period_s * int(np.argmax(memory < memory[0] / np.e))
        error = ForecastError(float(f"{d.std():.3g}"), float(f"{time_s:.3g}"))
        tables[name] = Signal([(0, float(f"{d.mean():.7g}"))], error=error, measured=True)
    return tables


def _typical(found: Identified) -> Array:
    return np.asarray(found.grid.u[len(found.recording.inputs) :].mean(1))


def _rested(found: Identified) -> bool:
    return any(np.allclose(output.response.rest, found.before) for output in found.outputs)


def _resting_outputs(found: Identified, u: Array) -> Array:
    """What does not settle by itself is put at the middle of its recording."""
    u = np.r_[u, _typical(found)]
    return np.array(
        [
            np.nanmean(y) if r.integrators or found.joint else r.level + r.gain @ (u - r.rest)
            for r, y in zip((o.response for o in found.outputs), found.grid.y, strict=True)
        ]
    )


def _inside(found: Identified, scenario: Scenario, y: Array) -> Array:
    inside = y.copy()
    for index, (output, span) in enumerate(zip(found.outputs, _spans(found), strict=True)):
        own = [c.numbers for c in scenario.constraint if c.terms == {output.name: 1}]
        low = max((low for low, _ in own if low is not None), default=-np.inf)
        high = min((high for _, high in own if high is not None), default=np.inf)
        room = min(max(_INSIDE * span, 4 * output.prediction_rms), (high - low) / 2)
        inside[index] = np.clip(y[index], low + room, high - room)
    return inside
