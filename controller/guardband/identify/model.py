"""The whole fit: a transfer function for each output, unless one joint model does better."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from guardband.identify.arx import move_together
from guardband.identify.candidate import Series
from guardband.identify.cascade import Cascade
from guardband.identify.excitation import refuse_unexcited, too_little
from guardband.identify.fitting import EXACT_VARIANCE
from guardband.identify.grid import Grid, on_grid, standardised
from guardband.identify.joint import joint_result
from guardband.identify.long_records import choose_quickly
from guardband.identify.noise import fit_noise
from guardband.identify.pade import delay_stand_ins
from guardband.identify.realisation import Block, Names, StateSpace, joined
from guardband.identify.recording import Recording, position
from guardband.identify.residuals import check_residuals
from guardband.identify.response import Response, Scales, response_of
from guardband.identify.result import Identified, Output
from guardband.identify.search import Choice
from guardband.identify.subspace import Subspace, fit_subspace
from guardband.model import Array, Flags

# The difference of score that agreement between outputs is worth.
_AGREEMENT = 40
# What the states that stand in for dead time may add to the free run's error, as a share of it.
_DELAY_ERROR = 0.15


def identify(
    recording: Recording, *, order: int | None = None, before: Mapping[str, float] | None = None
) -> Identified:
    """`before` states inputs that were in force until the first row; see `_usual_start`."""
    grid, count = on_grid(recording), len(recording.inputs)
    earlier = _usual_start(grid.u) if recording.before is None else np.nan_to_num(recording.before)
    earlier[count:] = grid.u[count:, 0]
    for name, value in (before or {}).items():
        earlier[position("--before", "input", name, recording.drives)] = value
    refuse_unexcited(recording, grid, earlier)
    scales, choices = _choose_all(grid, count, earlier, order)
    if recording.rig is None and move_together(standardised(grid.u[:count]), standardised(grid.y)):
        note = "An output moves in the same row as its input, so inputs were taken one row earlier."
        u = np.r_[np.c_[grid.u[:count, 1:], grid.u[:count, -1]], grid.u[count:]]
        moved = replace(grid, u=u, notes=(*grid.notes, note))
        other_scales, others = _choose_all(moved, count, earlier, order)
        # Feedback also moves the two together, but this neither explains it nor runs better.
        checks = [each.fit.checks(grid.u) for each in others]
        explained = all(each.independent and not each.feedback for each in checks)
        if explained and (_variances(others) < 0.9 * _variances(choices)).all():
            grid, scales, choices = moved, other_scales, others
    joint = fit_subspace(standardised(grid.u), standardised(grid.y), order)
    if joint and (_predicts_better(joint, choices) or _shares_integrators(choices)):
        return joint_result(recording, grid, earlier, joint)
    responses = [response_of(c.fit, s) for c, s in zip(choices, scales, strict=True)]
    delays = [each.delays_s[index] for each in responses for index in each.acting if index < count]
    if not delays:
        raise too_little(
            recording,
            "no input has an effect that stands out from the noise. "
            "Use larger steps or a longer test, and check the columns",
        )
    # The scenario's dead time is that of the inputs alone.
    shared_s = min(delays) * (np.arange(len(grid.u)) < count)
    names = Names(recording.drives + recording.outputs)
    parts = zip(recording.outputs, choices, scales, responses, strict=True)
    outputs, blocks = zip(
        *(_output(*part, grid, shared_s, recording.drives, names) for part in parts), strict=True
    )
    return Identified(recording, grid, earlier, list(outputs), joined(list(blocks), min(delays)))


def _usual_start(u: Array) -> Array:
    """Zero, but for a signal like the weather, which is always moving and never there."""
    return np.where(_restless(u) & (u.min(1) * u.max(1) > 0), u[:, 0], 0)


def _restless(u: Array) -> Flags:
    return np.asarray((np.diff(u) != 0).mean(1) > 0.5)


def _choose_all(
    grid: Grid, inputs: int, before: Array, order: int | None
) -> tuple[list[Scales], list[Choice]]:
    moves = np.ptp(grid.u[:, :-1], axis=1) > 0
    span = np.where(moves, np.ptp(grid.u, axis=1), abs(grid.u[:, 0] - before))
    # An input that never moves shows its effect only if the plant rested before the first row.
    rests = [tuple(level / span) for level in (np.where(moves, grid.u[:, 0], before), before)]
    starts = (*dict.fromkeys(rests), *[None] * bool(moves.all()))
    if moves.all() and _restless(grid.u[inputs:]).any():
        starts = (None,)  # no plant rests under the weather
    scales = [Scales(grid.period_s, span, np.nanstd(y), np.nanmean(y)) for y in grid.y]
    series = [
        Series(
            grid.u / span[:, None],
            (y - each.y_zero) / each.y,
            starts,
            grid.restarts,
            len(span) - inputs,
        )
        for y, each in zip(grid.y, scales, strict=True)
    ]
    choices = [choose_quickly(each, order) for each in series]
    # If one output shows that the plant began at rest, that speaks for the others too.
    shown = tuple({c.fit.candidate.rest for c in choices if c.fit.candidate.acting} - {None})
    for index, choice in enumerate(choices):
        if shown and choice.fit.candidate.rest is None:
            rival = choose_quickly(replace(series[index], rests=shown), order)
            if rival.fit.score < choice.fit.score + _AGREEMENT:
                choices[index] = rival
    return scales, choices


def _variances(choices: list[Choice]) -> Array:
    """Of prediction and of the free run, over all outputs."""
    return np.array(np.prod([(c.fit.variance, c.fit.free_variance) for c in choices], axis=0))


def _predicts_better(joint: Subspace, choices: list[Choice]) -> bool:
    """On held-back data, for the plants that only a joint model can describe.

    Those are unstable, or integrate under a controller that reads several outputs.
    """
    fits = [choice.fit for choice in choices]
    steered = any(fit.candidate.integrators and fit.checks(fit.series.u).feedback for fit in fits)
    apart = [min(choice.by_order.values()) for choice in choices]
    better = np.prod(joint.held_back[len(joint.model.A)] / apart) < 1
    return bool(better) and (joint.unstable or (steered and len(fits) > 1))


def _shares_integrators(choices: list[Choice]) -> bool:
    """Whether more outputs integrate than the inputs could steer apart."""
    slopes = [choice.fit.gain for choice in choices if choice.fit.candidate.integrators]
    directions = [row / np.linalg.norm(row) for row in slopes]
    return len(slopes) > 1 and bool(np.linalg.matrix_rank(directions, tol=0.05) < len(slopes))


def _output(
    name: str,
    choice: Choice,
    scales: Scales,
    response: Response,
    grid: Grid,
    shared_s: Array,
    drives: list[str],
    names: Names,
) -> tuple[Output, StateSpace]:
    fit = choice.fit
    rest = fit.candidate.level(fit.series) * scales.u
    readings = scales.y_zero + scales.y * fit.series.y[fit.rows]
    tolerance = _DELAY_ERROR * scales.y * np.sqrt(fit.free_variance)
    extra_delays, error = delay_stand_ins(replace(response, rest=rest), shared_s, grid, tolerance)
    residual = scales.y * fit.residual - error[fit.rows]
    # Prediction pins the offset only loosely, so the free run has the last word on it.
    response = replace(response, level=response.level + residual.mean())
    residual -= residual.mean()
    gaps = np.diff(fit.rows)
    spacing_s = grid.period_s * gaps[gaps <= 3 * np.median(gaps)].mean()
    least = EXACT_VARIANCE * scales.y**2
    A = Cascade.of(response.poles, response.numerators).A
    noise, errors = fit_noise(A, residual, spacing_s, least)
    prediction_rms = float(np.sqrt(np.mean(errors**2)))
    output = Output(
        name=name,
        response=response,
        rows=fit.rows,
        fitted=readings - residual,
        fit_rms=float(np.sqrt(np.mean(residual**2))),
        prediction_rms=prediction_rms,
        held_back_rms={n: float(scales.y * np.sqrt(v)) for n, v in choice.by_order.items()},
        checks=check_residuals(errors, fit.rows, grid.u, rest),
    )
    block, swings = Block(name, response, drives, names), np.ptp(np.c_[grid.u, rest], 1) / 2
    return output, block.model(noise, extra_delays, swings, prediction_rms)
