"""A scenario's signals as functions of time."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.model import Array
from guardband.model.problem import Values
from guardband.model.signals import ForecastError, Formula, Points, Signal
from guardband.scenario.checks import MAX_MAGNITUDE
from guardband.scenario.parsing import parse
from guardband.scenario.schema import Scenario
from guardband.scenario.signals import MAX_POINTS

# With no min or max, a value is absurd this many times the signal's own scale from what was stated.
_ABSURD = 1000


def scenario_signals(scenario: Scenario) -> list[Signal]:
    return [_signal(scenario, name) for name in scenario.signal]


def scenario_values(scenario: Scenario, stated: Sequence[float | str]) -> Values:
    """For numbers and the names of signals."""
    names = {place: each for place, each in enumerate(stated) if isinstance(each, str)}
    typical = [
        _signal(scenario, each).typical if isinstance(each, str) else each for each in stated
    ]
    signals = [list(scenario.signal).index(name) for name in names.values()]
    return Values(np.array(typical, float), list(names), signals)


def thinned(scenario: Scenario, most: int = 1000) -> Scenario:
    """With no more than about so many points in a signal, for a message that is sent often."""
    signals = {}
    for name, each in scenario.signal.items():
        if each.packed and (stride := len(each.packed) // 16 // most) > 1:
            each = replace(each, packed=unpacked(each.packed)[::stride].tobytes())
        signals[name] = replace(
            each, points=each.points and each.points[:: len(each.points) // most or 1]
        )
    return replace(scenario, signal=signals)


def unpacked(packed: bytes) -> Array:
    return np.frombuffer(packed, "<f8").reshape(-1, 2)


def checked_points(key: str, pairs: Array, low: float, high: float) -> Points:
    """From [point, (seconds, value)]."""
    if not 0 < len(pairs) <= MAX_POINTS:
        raise InputError(f"{key}: expected 1 to {MAX_POINTS:,} points, got {len(pairs):,}")
    seconds, values = pairs.T.copy()
    if not (sound := np.abs(seconds) <= MAX_MAGNITUDE).all():
        raise InputError(f"{key}: expected finite times, got {seconds[sound.argmin()]:g}")
    if (back := np.diff(seconds) < 0).any():
        before, after = seconds[back.argmax() :][:2]
        raise InputError(f"{key}: expected times in order, got {after:g} after {before:g}")
    if not (sound := (values >= low) & (values <= high)).all():
        raise InputError(
            f"{key}: expected values from {low:g} to {high:g}, got {values[sound.argmin()]:g} at "
            f"{seconds[sound.argmin()]:g} s; the signal's min and max set this range"
        )
    return Points(seconds, values)


def _signal(scenario: Scenario, name: str) -> Signal:
    key, stated = f"signal.{name}", scenario.signal[name]
    low = -MAX_MAGNITUDE if stated.min is None else stated.min
    high = MAX_MAGNITUDE if stated.max is None else stated.max
    source: Points | Formula
    if stated.formula:
        source = Formula(parse(f"{key}.formula", stated.formula, ["t"]))
        values = Signal(name, source, stated.cycle_s).samples
        if not ((values >= low) & (values <= high)).all():
            raise InputError(f"{key}.formula: expected finite values from {low:g} to {high:g}")
    elif stated.file:
        raise InputError(f"{key}.file: not read yet; pass the scenario through `with_files_read`")
    else:
        pairs = unpacked(stated.packed) if stated.packed else stated.points or stated.timetable()
        source = checked_points(f"{key}.points", np.asarray(pairs, float), low, high)
        values = source.values
    error = ForecastError(stated.error.std, stated.error.time_s) if stated.error else None
    leeway = _ABSURD * ((error and error.std) or np.abs(values).max() or _ABSURD)
    return Signal(
        name,
        source,
        stated.cycle_s,
        error,
        stated.zone,
        stated.measured,
        in_recipe=bool(scenario.recipe and name in scenario.recipe.signals),
        low=max(low, values.min() - leeway) if stated.min is None else low,
        high=min(high, values.max() + leeway) if stated.max is None else high,
    )
