"""A thermostat as an MDP, and the check of its policy on the room itself, without bins."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import Band, Policy, Signals, steps_until
from guardband.policy.problem import Budget, Mask, Problem
from guardband.policy.room import Rooms
from guardband.policy.runner import Runner
from guardband.scenario.thermostat import Thermostat

POINTS_IN_A_BIN = 8
NEGLIGIBLE = 1e-5
MAX_WINDOW_STEPS = 5_000
# The first window starts from the stated temperature, and the next where a window leaves the room.
WINDOWS = 2


@dataclass(frozen=True, eq=False)
class Model:
    """State s is a bin of temperatures. Actions are ordered from most heating to most cooling."""

    problem: Problem
    signals: Signals
    band: Band
    window_steps: int
    start: float


def check_thermostat(spec: Thermostat) -> None:
    if spec.comfort[0] > spec.comfort[1]:
        raise InputError(f"thermostat.comfort: expected [low, high], got {list(spec.comfort)}")
    if len(set(spec.levels)) < len(spec.levels):
        raise InputError("thermostat.levels: expected different numbers")
    if not 1 <= _window_steps(spec) <= MAX_WINDOW_STEPS:
        raise InputError(
            f"thermostat.window_s: expected 1 to {MAX_WINDOW_STEPS} steps of {spec.step_s:g} s"
        )


def _window_steps(spec: Thermostat) -> int:
    if spec.window_s is None:
        return steps_until(0.01, spec.discount)
    return round(spec.window_s / spec.step_s)


def build_model(spec: Thermostat, rooms: Rooms, name: str) -> Model:
    low, high = spec.comfort
    start = (low + high) / 2 if spec.start is None else spec.start
    # A command chosen on a wrong reading leaves that error in the next temperature.
    hours, noises = spec.step_s / 3600, np.hypot(rooms.noise, rooms.alpha * rooms.sensor_noise)
    # Without the guard the room strays further, and the bins must follow it.
    reach = (spec.guard_margin + 3 * noises[0]) * (1 if spec.guard else 1.5)
    edges = np.linspace(min(low - reach, start), max(high + reach, start), spec.bins + 1)
    commands = np.array(sorted(spec.levels, reverse=bool(rooms.gain[0] > 0)))
    signals = Signals(edges[1:-1].tolist(), commands.tolist(), spec.step_s)
    shares = (np.arange(POINTS_IN_A_BIN) + 0.5) / POINTS_IN_A_BIN
    inside = edges[:-1, None] + np.diff(edges)[:, None] * shares
    # The kernel is the mean of the likely rooms' kernels.
    at, commanded = np.broadcast_arrays(inside[:, None, :], commands[:, None])
    means = rooms.mean_after(at.ravel(), commanded.ravel()).reshape(-1, *at.shape, 1)
    each = (ndtr((edges[1:-1] - mean) / noise) for mean, noise in zip(means, noises, strict=True))
    below = np.mean(sum(each), axis=2) / len(rooms)
    transition = np.diff(below, prepend=0, append=1)
    transition[transition < NEGLIGIBLE] = 0
    band = Band(low, high, hours)
    cost = np.tile(band.cost(inside).mean(axis=1, keepdims=True), len(commands))
    bill = spec.tariff * hours * spec.kw_per_unit * abs(commands)
    problem = Problem(
        transition / transition.sum(axis=2, keepdims=True),
        np.tile(-bill, (spec.bins, 1)),
        spec.discount,
        [Budget(cost, spec.budget, spec.risk, name="discomfort")],
        int(signals.states_of(start)),
        _guarded(spec, signals) if spec.guard else None,
        name,
    )
    return Model(problem, signals, band, _window_steps(spec), start)


def _guarded(spec: Thermostat, signals: Signals) -> Mask:
    """Far outside the band, only the level that pushes back hardest is allowed.

    The literal optimum switches off there, since the window's budget is lost anyway.
    """
    low, high = spec.comfort[0] - spec.guard_margin, spec.comfort[1] + spec.guard_margin
    allowed = np.ones((spec.bins, len(signals.commands)), dtype=bool)
    coldest_free, first_hot = signals.states_of([low, high]) + np.array([1, 0])
    allowed[: min(coldest_free, first_hot), 1:] = False
    allowed[first_hot:, :-1] = False
    return allowed


def try_on_rooms(policy: Policy, rooms: Rooms, start: float, runs: int, seed: int) -> Array:
    """Discounted discomfort, indexed [window, room, run]. The rooms share the `runs`.

    The policy acts on readings, and is charged for the true temperature.
    """
    shape = len(rooms), runs // len(rooms)
    rng, runner = np.random.default_rng(seed), Runner(policy, shape[0] * shape[1])
    band = policy.constraints[0].band
    assert band
    temperature = np.full(shape, float(start))
    discomfort = np.zeros((WINDOWS, *shape))

    def noise(scale: Array) -> Array | float:
        return scale[:, None] * rng.standard_normal(shape, dtype=np.float32) if scale.any() else 0.0

    for window in range(WINDOWS):
        for step in range(policy.window_steps):
            discomfort[window] += policy.discount**step * band.cost(temperature)
            command = runner.step(step, (temperature + noise(rooms.sensor_noise)).ravel())
            temperature = rooms.mean_after(temperature, command.reshape(shape)) + noise(rooms.noise)
    return discomfort
