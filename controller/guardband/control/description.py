"""A design in the user's own names, for people and for JSON."""

from typing import Any

import numpy as np

from guardband.control.runs import Runs
from guardband.design.linear import lyapunov, spectral_radius, variances
from guardband.design.offline import Design
from guardband.model import Array
from guardband.scenario import Scenario


def describe(scenario: Scenario, design: Design) -> dict[str, Any]:
    """Limits are as they stand at the end of their schedule."""
    goal, model, law = Runs(scenario, design, 1).goal, design.model, scenario.control.law
    columns = [*scenario.model.states, *(f"last {name}" for name in scenario.model.inputs)]
    # The last input matters to K only when the dead time ends within a step.
    size = len(columns) if model.B_late.any() else model.n
    feedback = design.resting_gain
    if feedback is not None and np.abs(feedback[:, size:]).max(initial=0) > 1e-9:
        size = len(columns)
    poles = np.linalg.eigvals(model.closed_loop(design.lqr.K)[:size, :size]).round(12) + 0
    sigma, notices = goal.sigma, goal.notices() if law == "default" else []
    if law == "paper":
        sigma, notices = _open_loop(design, goal.limits.h[-1])
    limits, backoff = goal.limits, goal.z[-1] * sigma
    return {
        "name": scenario.name,
        "law": law,
        "states": scenario.model.states,
        "inputs": scenario.model.inputs,
        "outputs": scenario.outputs,
        "gain_columns": columns[:size],
        "P": design.lqr.P[:size, :size],
        "K": design.lqr.K[:, :size],
        "iterations": design.lqr.iterations,
        "poles": [[pole.real, pole.imag] for pole in sorted(poles, key=abs, reverse=True)],
        "spectral_radius": design.spectral_radius,
        "feedback": None if feedback is None else feedback[:, :size],
        "filter_gain": None if design.filter.exact else design.filter.steady.gain,
        "horizon_s": goal.prediction.times[-1] / scenario.rate_hz if law == "default" else None,
        "rest": dict(
            zip([*scenario.model.states, *scenario.model.inputs], goal.rest.point, strict=True)
        ),
        "limits": [
            {
                "name": name,
                "limit": limits.signs[row] * limits.g[-1, row],
                "risk": goal.risk[-1, row],
                "sigma": sigma[row],
                "backoff": backoff[row],
                "mean_within": limits.signs[row] * (limits.g[-1, row] + backoff[row]),
                "binds_at_rest": goal.rest.prices[row] > 0,
            }
            for row, name in enumerate(limits.names)
        ],
        "notices": notices,
    }


def _open_loop(design: Design, h: Array) -> tuple[Array, list[str]]:
    """The paper's Σ ignores the feedback."""
    model = design.model
    notices = ["the paper's penalty is soft, so it may not hold the risk: run `guardband verify`"]
    if spectral_radius(model.A) < 1 - 1e-9:
        return np.sqrt(variances(h, lyapunov(model.A, model.W))), notices
    unbounded = "the paper's law assumes a stable A; here its back-offs grow without bound"
    return np.full(len(h), np.nan), [*notices, unbounded]
