"""A design in the user's own names, for people and for JSON."""

from typing import Any

import numpy as np

from guardband.design.aim import aim, notices
from guardband.design.offline import Design
from guardband.model import Array
from guardband.model.linear import lyapunov, spectral_radius, variances


def describe(design: Design) -> dict[str, Any]:
    """Limits are as they stand at the end of their schedule."""
    model, stated, law = design.model, design.model.stated, design.task.law
    first, limits = aim(design, design.task.goal, design.reference), design.task.goal.limits
    columns = [*stated.states, *(f"last {name}" for name in stated.inputs)]
    # The last input matters to K only when the dead time ends within a step, or changes cost.
    size = len(columns) if design.lqr.K[:, model.n :].any() else model.n
    feedback = None if design.resting_weights is None else design.feedback[0]
    if feedback is not None and np.abs(feedback[:, size:]).max(initial=0) > 1e-9:
        size = len(columns)
    closed = model.closed_loop(design.lqr.K)
    poles = np.linalg.eigvals(closed[:size, :size]).round(12) + 0
    sigma, notes = design.sigma, notices(design, first) if design.task.plans else []
    if law == "paper":
        sigma, notes = _open_loop(design, limits.h[-1])
    backoff, grid, found = first.z[-1] * sigma, design.grid, design.parameters
    return {
        "law": law,
        "states": stated.states,
        "inputs": stated.inputs,
        "outputs": stated.outputs,
        "gain_columns": columns[:size],
        "P": design.lqr.P[:size, :size],
        "K": design.lqr.K[:, :size],
        "iterations": design.lqr.iterations,
        "poles": [[pole.real, pole.imag] for pole in sorted(poles, key=abs, reverse=True)],
        "spectral_radius": spectral_radius(closed),
        "feedback": None if feedback is None else feedback[:, :size],
        "filter_gain": None if design.filter.exact else design.filter.steady.gain,
        "horizon_s": sum(grid.spans) * stated.period_s if design.task.plans else None,
        "parameters": dict(
            zip(found.names, found.values(0 * found.std, design.prior)[1], strict=True)
        ),
        "rest": dict(zip([*stated.states, *stated.inputs], first.rest.point, strict=True)),
        "limits": [
            {
                "name": name,
                "limit": limits.signs[row] * limits.g[-1, row],
                "risk": first.risk[-1, row],
                "sigma": sigma[row],
                "backoff": backoff[row],
                "mean_within": limits.signs[row] * (limits.g[-1, row] + backoff[row]),
                "binds_at_rest": first.rest.prices[row] > 0,
            }
            for row, name in enumerate(limits.names)
        ],
        "notices": notes,
    }


def _open_loop(design: Design, h: Array) -> tuple[Array, list[str]]:
    """The paper's Σ ignores the feedback."""
    model = design.model
    notes = ["the paper's penalty is soft, so it may not hold the risk: run `guardband verify`"]
    if spectral_radius(model.A) < 1 - 1e-9:
        return np.sqrt(variances(h, lyapunov(model.A, model.W))), notes
    unbounded = "the paper's law assumes a stable A; here its back-offs grow without bound"
    return np.full(len(h), np.nan), [*notes, unbounded]
