"""A room's temperature from one step to the next, from its physics or from a recording."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_banded

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario.thermostat import Thermostat

FEWEST_STEPS = 12
# Several readings a step tell the sensor's noise from the room's. Many would fit the sensor's lag.
SAMPLES_A_STEP = 3
# The values of θ that are weighed, in a residual of e - θ e_before.
_MEMORIES = np.linspace(-0.98, 0.98, 99)


class TooLittleData(Exception):
    """The data are sound, but they do not pin the room down."""


@dataclass(frozen=True, eq=False)
class Rooms:
    """T' = alpha T + offset + gain u + noise ε, for each of several likely rooms.

    A reading is T + sensor_noise ν. The first room is the best estimate. A room whose
    parameters are given stands alone.
    """

    alpha: Array
    offset: Array
    gain: Array
    noise: Array
    sensor_noise: Array

    def __len__(self) -> int:
        return len(self.alpha)

    def best_only(self) -> "Rooms":
        return Rooms(*(each[:1] for each in vars(self).values()))

    def mean_after(self, temperature: Array, command: Array) -> Array:
        """Temperatures and commands are indexed [room, run]."""
        alpha, offset, gain = (each[:, None] for each in (self.alpha, self.offset, self.gain))
        return alpha * temperature + offset + gain * command


def physical_room(spec: Thermostat) -> Rooms:
    room = spec.room
    if room is None:
        raise InputError("thermostat.room: missing; give it, or a recording to fit the room to")
    alpha = math.exp(-spec.step_s / 3600 / (room.resistance * room.capacitance))
    degrees_per_unit = room.resistance * room.cop * spec.kw_per_unit * (1 if room.heats else -1)
    values = alpha, (1 - alpha) * room.ambient, (1 - alpha) * degrees_per_unit, room.noise
    return Rooms(*np.array([*values, 0.0])[:, None])


def step_samples(
    time_s: Array, readings: Array, commands: Array, step_s: float
) -> tuple[Array, float]:
    """Rows of (reading, command then, mean command, next reading), and the time between the two.

    That time is the multiple of the readings' spacing nearest to `step_s`. A command holds
    until the next. No row spans a gap in the recording.
    """
    seen = np.flatnonzero(np.isfinite(readings))
    seen = seen[np.diff(time_s[seen], prepend=-np.inf) > 0]
    if len(seen) < 2:
        return np.empty((0, 4)), step_s
    times = time_s[seen]
    spacing = float(np.median(np.diff(times)))
    span = spacing * max(1, round(step_s / spacing))
    slack = max(spacing / 2, 0.02 * span)
    firsts = [0]
    while (following := int(np.searchsorted(times, times[firsts[-1]] + span - spacing / 2))) < len(
        seen
    ):
        firsts.append(following)
    start, end = seen[firsts[:-1]], seen[firsts[1:]]
    latest = np.maximum.accumulate(np.where(np.isfinite(commands), np.arange(len(commands)), 0))
    held, waits = commands[latest], np.diff(time_s, prepend=time_s[0])
    energy = np.cumsum(np.nan_to_num(np.roll(held, 1)) * waits)
    gaps = np.cumsum(waits > max(1.5 * spacing, span / 4))
    lasted = time_s[end] - time_s[start]
    mean = (energy[end] - energy[start]) / lasted
    rows = np.column_stack([readings[start], held[start], mean, readings[end]])
    whole = (abs(lasted - span) <= slack) & (gaps[end] == gaps[start]) & np.isfinite(held[start])
    return rows[whole], span


def fit_rooms(samples: Array, span_s: float, step_s: float, draws: int, seed: int) -> Rooms:
    """The best fit to `step_samples`, followed by draws from the posterior of its parameters.

    Noise on the readings makes the room seem quicker and noisier than it is, unless the fit allows
    for it. It leaves residuals of the form e - θ e_before: an ARMAX model. Each θ gets its own fit,
    and the draws are shared among them by their likelihood.
    """
    if (steps := int(len(samples) * min(span_s / step_s, 1))) < FEWEST_STEPS:
        raise TooLittleData(
            f"the recording holds {steps} whole steps of {max(span_s, step_s):g} s; "
            f"record at least {FEWEST_STEPS}, and better a few hundred"
        )
    centre = samples.mean(axis=0)
    now, first = (samples - centre).T[:2]
    if not np.ptp(first) or not np.ptp(now) or abs(np.corrcoef(now, first)[0, 1]) > 0.9999:
        raise TooLittleData("the command must vary, and not in step with the temperature alone")
    fits = [_fit(samples - centre, memory) for memory in _MEMORIES]
    coefficients, roots, noises = map(np.array, zip(*fits, strict=True))
    rng, freedom = np.random.default_rng(seed), len(samples) - 3
    weights = (noises.min() / noises) ** freedom
    chosen = np.r_[weights.argmax(), rng.choice(len(fits), draws, p=weights / weights.sum())]
    noises = noises[chosen] * np.sqrt(np.r_[1, freedom / rng.chisquare(freedom, draws)])
    errors = np.vstack([np.zeros(3), rng.standard_normal((draws, 3))]) * noises[:, None]
    alpha, level, gain = (coefficients[chosen] + (roots[chosen] @ errors[..., None])[..., 0]).T
    if (np.sign(gain) != np.sign(gain[0])).any():
        raise TooLittleData(
            "the recording does not show whether the command heats or cools; "
            "record for longer, with larger changes of the command"
        )
    offset = centre[3] + level - alpha * centre[0] - gain * centre[2]
    alpha = np.where(abs(alpha - 1) < 1e-9, 1 - 1e-9, alpha.clip(1e-9, None))
    # The variances that give such residuals. A θ under 0 is a gust that outlasts a reading.
    memory = _MEMORIES[chosen]
    sensor = (memory / alpha).clip(0, 1)
    room = ((1 - memory / np.maximum(alpha, abs(memory) + 1e-9)) * (1 - memory * alpha)).clip(1e-6)
    stepped = alpha ** (step_s / span_s)
    stretch = (1 - stepped) / (1 - alpha)
    room *= (1 - stepped**2) / (1 - alpha**2)
    return Rooms(stepped, offset * stretch, gain * stretch, *noises * np.sqrt([room, sensor]))


def _fit(samples: Array, memory: float) -> tuple[Array, Array, float]:
    """Alpha, level and gain; a root of their covariance for unit noise; and the noise.

    A thermostat that reacts between two readings ties the mean command to that span's noise, which
    would bias least squares. The command at its start is the instrument that does not.
    """
    now, first, mean, after = samples.T
    ones = np.ones(len(samples))
    columns = np.column_stack([now, ones, mean, after])
    whitened = solve_banded((1, 0), [ones, -memory * ones], columns)
    X, after = whitened[:, :3], whitened[:, 3]
    Z = X + np.outer(first - mean, [0, 0, 1])
    inverse = np.linalg.pinv(Z.T @ X)
    fit = inverse @ (Z.T @ after)
    noise = math.sqrt(np.sum((after - X @ fit) ** 2) / (len(X) - 3))
    return fit, inverse @ np.linalg.qr(Z).R.T, max(noise, 1e-6 * np.ptp(now))
