"""The constants and noises of a user's own equations, by maximum likelihood."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy.sparse.csgraph import connected_components

from guardband.errors import InputError
from guardband.identify.fitted import Fitted
from guardband.identify.fitting import EXACT_VARIANCE
from guardband.identify.grid import MIN_READINGS, Grid, on_grid
from guardband.identify.likelihood import Likelihood
from guardband.identify.predictor import predictors
from guardband.identify.recording import Recording
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import process_noise, sensor_and_start
from guardband.scenario.equations import plant_equations, sensor_equations
from guardband.scenario.schema import Measurement, Parameter
from guardband.tables.profiles import with_files_read

# Prior σ: of the logarithm of a constant with no stated std, and of a noise; and of a starting
# state, over its own size. They settle only what the data leave open.
_GUESS, _NOISE_GUESS, _START_GUESS = 1.0, 3.0, 100.0
# The first search takes the likeliest of these factors on the process noise.
_LOUDER = np.log(np.geomspace(1e-2, 1e5, 15))
# One standard error, as a share of the value, beyond which a constant is not pinned down.
_UNSURE = 0.1
# The correlation that ties two such constants together.
_LINKED = 0.3


@dataclass(frozen=True)
class Estimate:
    """Arrays are [output, row], with the recordings end to end. W is for the scenario's step.

    Each of `unsure` is a set of constants that can move together unseen, or one that can alone.
    """

    stated: Scenario
    recordings: list[Recording]
    grids: list[Grid]
    parameters: dict[str, Fitted]
    unsure: list[list[str]]
    settled: bool
    W: Array
    sensor_variance: Array
    predicted: Array
    free_run: Array

    @property
    def y(self) -> Array:
        return np.hstack([grid.y for grid in self.grids])

    def scenario(self, uncertainty: float | None = None) -> Scenario:
        """The stated one, with these constants and noises."""
        old, model, parameters = self.stated, self.stated.model, {**self.stated.parameter}
        share = model.uncertainty if uncertainty is None else uncertainty
        for name, fitted in self.parameters.items():
            given = old.parameter[name]
            # A constant that was stated closely is not expected to change by more than that.
            known = given.std if isinstance(given, Parameter) else None
            parameters[name] = fitted.stated(min(share, (known or np.inf) / (fitted.size or 1)))
        key = "noise_covariance" if model.noise_per_second is None else "noise_per_second"
        W = self.W if model.noise_per_second is None else self.W / old.period_s
        diagonal = not (W - np.diag(np.diag(W))).any()
        noise = [float(f"{v:.3g}") for v in np.diag(W)] if diagonal else W.tolist()
        sensor = old.measurement or Measurement(model.states, 0, np.eye(len(W)).tolist())
        return replace(
            old,
            model=replace(model, uncertainty=share, **{key: noise}),
            measurement=replace(
                sensor, noise_covariance=[float(f"{v:.3g}") for v in self.sensor_variance]
            ),
            parameter=parameters,
        )


class _Unknowns:
    """The shared ones: each constant, or its logarithm, and the logarithm of each noise's σ."""

    def __init__(self, scenario: Scenario, y: Array) -> None:
        rates, sensor = plant_equations(scenario, 1), sensor_equations(scenario)
        used = {each.name for part in (rates, sensor) if part for each in part.constants}
        given = {
            name: each if isinstance(each, Parameter) else Parameter(each)
            for name, each in scenario.parameter.items()
            if name in used
        }
        for name in (name for name, each in given.items() if each == Parameter(0)):
            raise InputError(
                f"parameter.{name}: a guess of 0 has no size; write {{ value = 0, std = ... }}"
            )
        free = {name: each for name, each in given.items() if each.std != 0}
        if not any(each.name in free for each in rates.constants):
            raise InputError("parameter: expected a constant of the equations whose std is not 0")
        self.names, self.value = list(free), np.array([each.value for each in free.values()])
        std = np.array([each.std or np.nan for each in free.values()])
        self.signed = std > abs(self.value) / 2
        self.unit = np.where(self.signed, np.maximum(std, abs(self.value)), abs(self.value))
        noises = [_NOISE_GUESS] * (len(scenario.model.states) + len(y))
        self.prior = np.r_[np.nan_to_num(std / self.unit, nan=_GUESS), noises]
        # White noise of variance 1 has second differences of variance 6.
        self._sensor = np.array([np.var(np.diff(row[np.isfinite(row)], 2)) / 6 for row in y])
        self._least = EXACT_VARIANCE * np.nanvar(y, 1)

    def split(self, points: Array) -> tuple[Array, Array, Array]:
        """The constants, the factors on each state's noise, and each sensor's variance."""
        count, end = len(self.names), len(self.prior)
        theta, process, sensor = np.split(points[..., :end], [count, end - len(self._sensor)], -1)
        values = np.where(self.signed, self.value + self.unit * theta, self.value * np.exp(theta))
        return values, np.exp(process), self._sensor * np.exp(2 * sensor) + self._least


def fit_equations(stated: Scenario, recordings: list[Recording]) -> Estimate:
    """Each recording has the scenario's inputs, disturbances and outputs, in its order."""
    grids, scenario = [*map(on_grid, recordings)], with_files_read(stated)
    for recording, grid in zip(recordings, grids, strict=True):
        late = grid.y[:, math.ceil(stated.model.delay_s / grid.period_s) :]
        if np.isfinite(late).sum(1).min() < MIN_READINGS:
            raise InputError(
                f"{recording.source}: expected {MIN_READINGS} readings after model.delay_s"
            )
    y = np.hstack([grid.y for grid in grids])
    for name in np.array(scenario.sensed)[np.nanstd(y, 1) == 0]:
        raise InputError(f'the output "{name}" never moves, so it shows nothing of the plant')
    unknowns, n = _Unknowns(scenario, y), len(scenario.model.states)
    count, shared = len(unknowns.names), len(unknowns.prior)
    unit = np.maximum(abs(sensor_and_start(scenario).operating_point[:n]), np.nanstd(y, 1).max())
    scenario = _with_some_noise(scenario, unit)

    def likelihood(point: Array) -> Likelihood:
        free = dict(zip(unknowns.names, unknowns.split(point)[0].tolist(), strict=True))
        stretches = [each for grid in grids for each in predictors(scenario, free, grid)]
        prior = np.r_[unknowns.prior, [_START_GUESS] * (n * len(stretches))]
        return Likelihood(stretches, lambda at: np.hstack(unknowns.split(at)), unit, prior)

    # The noise is held at first, and loud, to keep a poor guess's predictions near the readings.
    first = likelihood(np.zeros(shared))
    index = np.arange(len(first.prior))
    process = (index >= count) & (index < count + n)
    losses = first.losses(_LOUDER[:, None] * process)
    if np.isinf(losses).all():
        raise InputError(
            "model.equations: they do not stay finite over the recording; "
            "check the guesses in [parameter], initial.mean and the columns' units"
        )
    rough = first.optimum(_LOUDER[losses.argmin()] * process, (index < count) | (index >= shared))
    second = likelihood(rough.point)
    best = second.optimum(rough.point, index >= 0)
    values, louder, sensor_variance = unknowns.split(best.point)
    # With no process noise, the filter takes no notice of the readings.
    both = np.array([best.point, np.where(process, -np.inf, best.point)])
    runs = [second.predict(each, both)[0] for each in range(len(second.stretches))]
    covariance = best.covariance[:count, :count]
    errors = np.sqrt(np.diag(covariance)) * np.where(unknowns.signed, unknowns.unit, abs(values))
    parts = zip(unknowns.names, values, errors.tolist(), unknowns.signed.tolist(), strict=True)
    return Estimate(
        stated,
        recordings,
        grids,
        {name: Fitted(float(f"{v:.6g}"), e, abs(float(v)), signed) for name, v, e, signed in parts},
        _unsure(unknowns.names, covariance),
        best.settled,
        process_noise(scenario) * np.outer(louder, louder),
        sensor_variance,
        *np.concatenate(runs, axis=2),
    )


def _with_some_noise(scenario: Scenario, unit: Array) -> Scenario:
    """A state whose noise is stated as 0 keeps that, unless all are."""
    model = scenario.model
    if (model.noise_covariance or model.noise_per_second) and process_noise(scenario).any():
        return scenario
    guess = ((1e-3 * unit) ** 2).tolist()
    return replace(scenario, model=replace(model, noise_covariance=guess, noise_per_second=None))


def _unsure(names: list[str], covariance: Array) -> list[list[str]]:
    """Those that are not pinned down, joined wherever knowing one would help with another."""
    error = np.sqrt(np.diag(covariance))
    loose = error > _UNSURE
    linked = (abs(covariance) > _LINKED * np.outer(error, error)) & np.outer(loose, loose)
    groups = connected_components(linked)[1]
    return [np.array(names)[groups == each].tolist() for each in np.unique(groups[loose])]
