"""A learned policy in words and on a page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from guardband.model import Array
from guardband.policy.file import Account, Policy
from guardband.policy.learning.files import Learned
from guardband.policy.solution import Bracket, Solution
from guardband.report.page import (
    COLOURS,
    Html,
    heading,
    in_unit,
    label,
    paragraph,
    plot,
    table,
    verdict,
    write_page,
)
from guardband.report.words import amount

HEADLINES = {
    "optimal": "this policy meets every constraint, and no other that does earns more",
    "feasible": "this policy meets every constraint",
    "infeasible": "no policy meets every constraint",
    "undecided": "no policy is certified",
}
_MARK = {"color": COLOURS[5], "dash": "dash", "width": 2}


def as_json(learned: Learned) -> dict[str, Any]:
    solution = learned.solution
    keys = ("status", "policy", "value", "upper_bound", "gap", "probabilities")
    extra = {"best_probabilities": solution.best_probabilities, "nodes": solution.nodes}
    extra_words = {"budget_aware": bool(solution.budget_table), "message": solution.message}
    return {key: getattr(solution, key) for key in keys} | extra | extra_words | solution.details


def _between(bracket: Bracket) -> str:
    """Rounded outwards, so that the printed bounds hold too."""
    lower, upper = np.floor(bracket.lower * 1e5 + 1e-7), np.ceil(bracket.upper * 1e5 - 1e-7)
    return f"{lower / 1e5:.5f} to {abs(upper) / 1e5:.5f}"


def _worth(solution: Solution) -> str:
    value = f"value {solution.value:.7g}"
    if solution.status == "optimal":
        return value
    return f"{value}; upper bound {solution.upper_bound:.7g} (gap {solution.gap:.2%})"


def lines(learned: Learned) -> Iterator[str]:
    solution, details = learned.solution, learned.solution.details
    constraints = learned.problem.constraints if learned.problem else []
    yield f"{learned.name}: {solution.status}: {HEADLINES[solution.status]}"
    if solution.message:
        yield solution.message
    if solution.policy is not None:
        yield _worth(solution)
        yield from _actions(learned, solution.policy.tolist())
    for words, brackets in (
        ("probability", solution.probabilities),
        ("best probability reachable", solution.best_probabilities),
    ):
        for each, bracket in zip(constraints, brackets or [], strict=False):
            wanted = f"within {each.budget:g}, at least {1 - each.risk:g} wanted"
            yield f"{each.name}: {words} {_between(bracket)} ({wanted})"
    if "window_risks" in details:
        first, later = details["window_risks"]
        yield f"simulated risk: {first:.2%} in the first window, {later:.2%} in the next"
    elif "checked_risks" in details:
        risks = ", ".join(f"{risk:.2%}" for risk in details["checked_risks"])
        yield f"allowing for the estimate's error, the risk is likely below {risks}"
    for need in details.get("needs_data", []):
        pair = f"state {need['state_name']}, action {need['action_name']}"
        yield f"  more samples needed: {pair} ({need['samples']} so far)"
    yield from _paper_lines(details)


def _actions(learned: Learned, actions: list[int]) -> Iterator[str]:
    fresh = " with a fresh budget" if learned.solution.budget_table else ""
    if not learned.policy or not learned.policy.thermostat:
        yield f"action in each state{fresh}: {' '.join(map(str, actions))}"
        return
    signals = learned.policy.signals
    yield f"command{fresh}:"
    for state in np.flatnonzero(np.diff(actions, prepend=-1)):
        where = f"from {signals.edges[state - 1]:6.2f}" if state else "when colder"
        yield f"  {where}  {signals.commands[actions[state]]:g}"


def _paper_lines(details: dict[str, Any]) -> Iterator[str]:
    for terms in details.get("errors", []):
        yield (
            "estimated probability {estimate:.4f}; its errors: model {model:+.4f}, sampling "
            "{sampling:+.4f}, truncation {truncation:+.4f}; ambiguity Δ {ambiguity:.4f}"
        ).format(**terms)
    if "hardness" in details:
        yield (
            "the paper's bounds: model {model_bound:.3g}, sampling {sampling_bound:.3g}, "
            "truncation {truncation_bound:.3g}; least Δ {least_ambiguity:.2g}, greatest "
            "density {greatest_density:.3g}, samples needed {samples_needed:.1e}"
        ).format(**details["hardness"])


def write_policy_page(path: Path, learned: Learned, costs: list[Array]) -> None:
    policy, solution = learned.policy, learned.solution
    assert policy is not None
    rows = [
        (
            each.name,
            amount(each.budget, _units(policy).budget, 6),
            f"{1 - each.risk:g}",
            _between(Bracket(each.lower, each.upper)),
        )
        for each in policy.constraints
    ]
    parts = [
        verdict("holds", HEADLINES[solution.status].capitalize(), _worth(solution).capitalize()),
        table(["Constraint", "Budget", "Probability wanted", "Certified on the model"], rows),
        heading("Policy"),
        _policy_plot(policy),
    ]
    if policy.budget_table:
        parts += [heading("Policy by budget left"), _table_plot(policy)]
    for account, totals in zip(policy.constraints, costs, strict=False):
        share = np.mean(totals <= account.budget)
        parts += [
            heading(f"Discounted {account.name} against its budget"),
            paragraph(f"{share:.2%} of {len(totals):,} simulated runs stay within the budget."),
            _cost_plot(account, totals, _units(policy).budget),
        ]
    write_page(path, f"Policy: {learned.name}", parts, f"discount {policy.discount:g}")


def _centres(policy: Policy) -> Array:
    edges = np.array(policy.signals.edges or [0.5])
    first, last = np.diff(edges)[[0, -1]] if len(edges) > 1 else (1, 1)
    outer = np.r_[edges[0] - first, edges, edges[-1] + last]
    return np.asarray((outer[1:] + outer[:-1]) / 2)[: len(policy.policy)]


class _Units(NamedTuple):
    reading: str = ""
    command: str = ""
    budget: str = ""


def _units(policy: Policy) -> _Units:
    """A room's parameters fix them. A recording may be in any."""
    if not (policy.thermostat and policy.thermostat.get("room")):
        return _Units()
    return _Units("°C", "kW" if policy.thermostat.get("kw_per_unit", 1) == 1 else "", "°C·h")


def _axis(title: str, unit: str = "", **more: Any) -> dict[str, Any]:
    return {"title": {"text": label(title)}, **in_unit(unit), **more}


def _state_axis(policy: Policy) -> dict[str, Any]:
    return _axis("temperature" if policy.thermostat else "state", _units(policy).reading)


def _policy_plot(policy: Policy) -> Html:
    commands = np.array(policy.signals.commands)[policy.policy]
    trace = {
        "x": _centres(policy),
        "y": commands,
        "mode": "lines+markers",
        "line": {"shape": "hvh"},
    }
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 0}}
    bands = [
        shade
        | {"x0": each.band.low, "x1": each.band.high, "fillcolor": COLOURS[2], "opacity": 0.15}
        for each in policy.constraints
        if each.band
    ]
    name = "command" if policy.thermostat else "action"
    yaxis = _axis(name, _units(policy).command, tickvals=policy.signals.commands)
    layout = {"xaxis": _state_axis(policy), "yaxis": yaxis, "shapes": bands}
    return plot([trace], layout, title="The comfort band is shaded" if bands else "")


def _table_plot(policy: Policy) -> Html:
    assert policy.budget_table is not None
    points, actions = policy.budget_table.unpack()
    reach = 2 * policy.constraints[0].budget - points[1]
    budgets = np.linspace(points[1], max(reach, points[1]), 200)
    shown = actions[:, np.searchsorted(points, budgets, side="right") - 1]
    commands = np.ascontiguousarray(np.array(policy.signals.commands)[shown].T)
    trace = {"type": "heatmap", "x": _centres(policy), "y": budgets, "z": commands}
    units = _units(policy)
    layout = {"xaxis": _state_axis(policy), "yaxis": _axis("budget left", units.budget)}
    hover = f"%{{x}}, %{{y}}: %{{z}} {units.command}<extra></extra>"
    style = {"colorscale": "Cividis", "colorbar": in_unit(units.command), "hovertemplate": hover}
    return plot([trace | style], layout)


def _cost_plot(account: Account, totals: Array, unit: str) -> Html:
    shares = np.linspace(0, 0.999, 500)
    trace = {"x": np.quantile(totals, shares), "y": shares, "mode": "lines", "name": "simulated"}
    budget, wanted = account.budget, 1 - account.risk
    marks = [
        {"type": "line", "x0": budget, "x1": budget, "y0": 0, "y1": 1, "line": _MARK},
        {
            "type": "line",
            "xref": "paper",
            "x0": 0,
            "x1": 1,
            "y0": wanted,
            "y1": wanted,
            "line": _MARK,
        },
    ]
    xaxis = _axis("discounted cost", unit)
    yaxis = _axis("share of runs at or below", tickformat="~%")
    title = "Dashed: the budget, and the probability wanted"
    return plot([trace], {"xaxis": xaxis, "yaxis": yaxis, "shapes": marks}, title=title)
