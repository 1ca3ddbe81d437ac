"""The input that a test asks for at each tick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.signal import max_len_seq

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.schema import Input
from guardband.scenario.table import unknown

Kind = Literal["prbs", "step"]

MIN_TICKS, MAX_TICKS = 40, 2_000_000
# The test opens at the safe input for this share of its length, to show the plant at rest.
_LEAD_IN = 0.03
_DEFAULT_HOLDS = 63


@dataclass(frozen=True)
class Plan:
    """After `lead_in` ticks at `rest`, each row of `levels` is held for `hold` ticks."""

    rest: Array
    levels: Array
    lead_in: int
    hold: int

    def at(self, tick: int) -> Array:
        if tick < self.lead_in:
            return self.rest
        return np.asarray(
            self.levels[min((tick - self.lead_in) // self.hold, len(self.levels) - 1)]
        )


def plan_test(
    scenario: Scenario,
    kind: Kind,
    duration_s: float,
    low: Mapping[str, float],
    high: Mapping[str, float],
    hold_s: float | None = None,
) -> Plan:
    """A step test raises the inputs one after another; a pseudo-random one switches them all."""
    names = scenario.model.inputs
    if not MIN_TICKS <= duration_s * scenario.rate_hz <= MAX_TICKS:
        least, most = MIN_TICKS * scenario.period_s, MAX_TICKS * scenario.period_s
        raise InputError(f"--duration: expected {least:g} to {most:g} s, got {duration_s:g}")
    for flag, given in (("--low", low), ("--high", high)):
        for name in given.keys() - set(names):
            raise unknown(flag, "input", name, names)
    lows, highs = np.transpose(
        [
            _levels(name, limits, safe, kind, low.get(name), high.get(name))
            for name, limits, safe in zip(
                names, scenario.input_limits, scenario.safe_input, strict=True
            )
        ]
    )
    ticks = round(duration_s * scenario.rate_hz)
    lead_in = max(2, round(_LEAD_IN * ticks))
    ticks -= lead_in
    if kind == "step":
        if hold_s is not None:
            raise InputError("--hold: only a pseudo-random test takes it")
        raised = np.tri(len(names), dtype=bool)
        # A plant that is to step from another level than the safe one must settle there first.
        if (lows != scenario.safe_input).any():
            raised = np.pad(raised, ((1, 0), (0, 0)))
        hold = math.ceil(ticks / len(raised))
    else:
        hold = _hold_ticks(scenario, ticks, hold_s)
        raised = _pseudo_random(math.ceil(ticks / hold), len(names))
    return Plan(
        np.array(scenario.safe_input),
        np.asarray(np.where(raised, highs, lows), float),
        lead_in,
        hold,
    )


def _levels(
    name: str, limits: Input, safe: float, kind: Kind, low: float | None, high: float | None
) -> tuple[float, float]:
    """Unless told, go only half way from the safe input to each limit."""
    least = -math.inf if limits.min is None else limits.min
    most = math.inf if limits.max is None else limits.max
    for flag, value in (("--low", low), ("--high", high)):
        if value is not None and not least <= value <= most:
            raise InputError(f"{flag}: expected {name} within {least:g} to {most:g}, got {value:g}")
    downwards = safe == most
    if high is None:
        high = (safe + (least if downwards else most)) / 2
    if low is None:
        low = safe if kind == "step" or downwards or limits.min is None else (safe + least) / 2
    if math.isinf(high):
        raise InputError(f"{name} has no limit to size the test by; give --high {name}=VALUE")
    if low == high:
        raise InputError(f"--low and --high: expected two levels for {name}, got {low:g} for both")
    return low, high


def _hold_ticks(scenario: Scenario, ticks: int, hold_s: float | None) -> int:
    if hold_s is None:
        return math.ceil(ticks / max(_DEFAULT_HOLDS, 16 * len(scenario.model.inputs)))
    most_s = ticks * scenario.period_s / (4 * len(scenario.model.inputs))
    if not 0 < hold_s <= most_s:
        raise InputError(
            f"--hold: expected up to {most_s:.4g} s in a test this long, got {hold_s:g}"
        )
    return max(1, round(hold_s * scenario.rate_hz))


def _pseudo_random(count: int, inputs: int) -> Array:
    """Copies of a maximum-length sequence, each shifted far enough to be uncorrelated."""
    sequence = max_len_seq(max(3, count.bit_length()))[0]
    shifts = np.arange(inputs) * len(sequence) // inputs
    return np.transpose([np.roll(sequence, -shift)[:count] for shift in shifts])
