"""The whole fit: every output's response, noise and checks, and the model that joins them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from guardband.identify.candidate import Series, bounded
from guardband.identify.excitation import refuse_unexcited, too_little
from guardband.identify.fitting import EXACT_VARIANCE, Fit, refine
from guardband.identify.grid import Grid, on_grid
from guardband.identify.long_records import choose_quickly
from guardband.identify.noise import Noise, fit_noise
from guardband.identify.realisation import (
    StateSpace,
    delay_stand_ins,
    joined,
    output_block,
    plant_matrices,
)
from guardband.identify.recording import Recording, position
from guardband.identify.residuals import Checks, check_residuals
from guardband.identify.response import Response, Scales, response_of
from guardband.identify.search import Choice, noise_only
from guardband.model import Array

# Differences of score: what agreement between outputs is worth, and what counts as proof.
_AGREEMENT = 40
_PROOF = 30
# What a search through every dead time and lag can gain from noise alone.
_CHANCE = 10
# What the states that stand in for dead time may add to the free run's error, as a share of it.
_DELAY_ERROR = 0.15


@dataclass(frozen=True)
class Output:
    """`free_run` is the written model's output on `rows` of the grid, from the inputs alone."""

    name: str
    response: Response
    noise: Noise
    block: StateSpace
    rows: NDArray[np.intp]
    free_run: Array
    fit_rms: float
    prediction_rms: float
    held_back_rms: dict[int, float]
    checks: Checks


@dataclass(frozen=True)
class Identified:
    """`before` is the input taken to have been in force until the first row."""

    recording: Recording
    grid: Grid
    before: Array
    outputs: list[Output]
    model: StateSpace

    @property
    def gain(self) -> Array:
        """[output, input], at steady state. An integrator's is infinite."""
        rows = [(o.response.gain, o.response.integrating) for o in self.outputs]
        return np.array([np.where(up & (g != 0), np.copysign(np.inf, g), g) for g, up in rows])

    @property
    def fit_rms(self) -> Array:
        return np.array([output.fit_rms for output in self.outputs])


def identify(
    recording: Recording, *, order: int | None = None, before: Mapping[str, float] | None = None
) -> Identified:
    """`before` states inputs that were in force until the first row; others are taken as 0."""
    grid = on_grid(recording)
    earlier = np.zeros(len(grid.u)) if recording.before is None else np.nan_to_num(recording.before)
    for name, value in (before or {}).items():
        earlier[position("--before", "input", name, recording.inputs)] = value
    refuse_unexcited(recording, grid, earlier)
    scales, choices = _choose_all(grid, earlier, order)
    if recording.rig is None and any(_leads_its_input(choice.fit) for choice in choices):
        note = "An output moves in the same row as its input, so inputs were taken one row earlier."
        grid = replace(grid, u=_one_row_earlier(grid.u), notes=(*grid.notes, note))
        scales, choices = _choose_all(grid, earlier, order)
    choices = _stabilisable([_unless_noise(choice) for choice in _with_one_start(choices)])
    responses = [response_of(c.fit, s) for c, s in zip(choices, scales, strict=True)]
    delays = [delay for each in responses for delay in each.delays_s[each.acting]]
    if not delays:
        raise too_little(
            recording,
            "no input has an effect that stands out from the noise. "
            "Use larger steps or a longer test, and check the columns",
        )
    outputs = [
        _output(name, grid, choices[i], scales[i], responses[i], min(delays))
        for i, name in enumerate(recording.outputs)
    ]
    model = joined([o.block for o in outputs], min(delays), recording.inputs + recording.outputs)
    return Identified(recording, grid, earlier, outputs, model)


def _choose_all(grid: Grid, before: Array, order: int | None) -> tuple[list[Scales], list[Choice]]:
    moves = np.ptp(grid.u[:, :-1], axis=1) > 0
    span = np.where(moves, np.ptp(grid.u, axis=1), abs(grid.u[:, 0] - before))
    # An input that never moves shows its effect only if the plant rested before the first row.
    rests = [tuple(level / span) for level in (np.where(moves, grid.u[:, 0], before), before)]
    starts = (*dict.fromkeys(rests), *[None] * bool(moves.all()))
    scales = [Scales(grid.period_s, span, np.nanstd(y), np.nanmean(y)) for y in grid.y]
    series = [
        Series(grid.u / span[:, None], (y - each.y_zero) / each.y, starts, grid.restarts)
        for y, each in zip(grid.y, scales, strict=True)
    ]
    return scales, [choose_quickly(each, order) for each in series]


def _one_row_earlier(u: Array) -> Array:
    return np.column_stack([u[:, 1:], u[:, -1]])


def _leads_its_input(fit: Fit) -> bool:
    """Many loggers write, beside each reading, the input that was in force up to it."""
    series, candidate = fit.series, fit.candidate
    # An input that moves at every row may be answering the output, which looks the same.
    if candidate.delays[candidate.acting].min() > 0.05 or np.mean(np.diff(series.u) != 0) > 0.55:
        return False
    start = replace(candidate, delays=candidate.delays + 0.3, delayed=True)
    rival = refine(Fit(replace(series, u=_one_row_earlier(series.u)), start), 5, fit.loss)
    better = rival.score < fit.score - _PROOF and rival.free_variance < 0.95 * fit.free_variance
    return better and rival.candidate.delays[candidate.acting].min() < 0.95


def _with_one_start(choices: list[Choice]) -> list[Choice]:
    """If one output shows that the plant began at rest, that speaks for the others too."""
    rests = {choice.fit.candidate.rest for choice in choices}
    return [
        replace(choice, fit=rival)
        if (rival := choice.from_rest)
        and rival.candidate.rest in rests
        and rival.score < choice.fit.score + _AGREEMENT
        else choice
        for choice in choices
    ]


def _unless_noise(choice: Choice) -> Choice:
    rival = noise_only(choice.fit)
    # By prediction alone, as some slow plant's free run fits any drift.
    real = choice.fit.prediction_score < rival.prediction_score - _CHANCE
    return choice if real else replace(choice, fit=rival)


def _stabilisable(choices: list[Choice]) -> list[Choice]:
    """The inputs can hold only so many integrators; each further one gets the slowest of leaks."""
    held: list[Array] = []
    result = []
    for choice in choices:
        fit, candidate = choice.fit, choice.fit.candidate
        if candidate.integrating:
            slopes = [fit.linear[fit.numerator(i)][:1].sum() for i in range(len(candidate.terms))]
            row = np.array(slopes) / np.linalg.norm(slopes)
            if np.linalg.matrix_rank([*held, row], tol=0.05) > len(held):
                held.append(row)
            else:
                poles = bounded(candidate.all_poles, len(fit.series.y))
                fit = refine(Fit(fit.series, replace(candidate, poles=poles, integrating=False)), 5)
        result.append(replace(choice, fit=fit))
    return result


def _output(
    name: str, grid: Grid, choice: Choice, scales: Scales, response: Response, shared_s: float
) -> Output:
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
    noise, errors = fit_noise(plant_matrices(response)[0], residual, spacing_s, least)
    # Unless the filter expects the model's own error in the steady state, its estimate leans
    # towards the model, and the margin is measured from the wrong place.
    unsure = 2 * np.linalg.norm(response.gain_error * scales.u)
    if not response.integrating and (unsure := min(unsure, residual.std())) > 0.2 * errors.std():
        lag_s = max(grid.rows * grid.period_s / 4, 3 * response.time_constants_s[0])
        noise = noise.with_drift("offset", float(2 * unsure**2 / lag_s), lag_s)
    return Output(
        name=name,
        response=response,
        noise=noise,
        block=output_block(name, response, noise, extra_delays),
        rows=fit.rows,
        free_run=readings - residual,
        fit_rms=float(np.sqrt(np.mean(residual**2))),
        prediction_rms=float(np.sqrt(np.mean(errors**2))),
        held_back_rms={n: float(scales.y * np.sqrt(v)) for n, v in choice.by_order.items()},
        checks=check_residuals(errors, fit.rows, grid.u, rest),
    )
