"""What a controller may be told between steps: a forecast, the time of day, a recipe's order."""

from base64 import b64encode

import numpy as np
from numpy.typing import ArrayLike

from guardband.control.state import Forecast, Future
from guardband.errors import InputError
from guardband.model.signals import Signal
from guardband.scenario.sources import checked_points
from guardband.scenario.table import unknown

# For each order: the states in which it makes sense, and the one that it leads to.
_RECIPE = {
    "start": (("ready", "running", "held"), "running"),
    "hold": (("running", "held"), "held"),
    "resume": (("running", "held"), "running"),
    "reset": (("ready", "running", "held"), "ready"),
}
_LAST_UNIX_S = 2**37


def take_forecast(
    future: Future,
    signals: list[Signal],
    now_s: float,
    name: str,
    seconds: ArrayLike,
    values: ArrayLike,
) -> None:
    """One that is refused leaves the last in force."""
    named = {each.name: each for each in signals}
    if name not in named:
        raise unknown("forecast", "signal", str(name), named)
    key, signal = f"forecast of {name}", named[name]
    if signal.in_recipe:
        raise InputError(f"{key}: it follows the recipe's clock, so it takes no forecast")
    try:
        pairs = np.array([np.atleast_1d(seconds), np.atleast_1d(values)], float).T
    except (TypeError, ValueError, OverflowError):
        pairs = np.zeros(0)
    if pairs.ndim != 2:
        raise InputError(f"{key}: expected two lists of numbers, of the same length")
    points = checked_points(key, pairs, signal.low, signal.high)
    if points.seconds[0] > now_s + 1e9:
        raise InputError(
            f"{key}: expected seconds on the controller's clock, which reads {now_s:g}"
        )
    packed, last = b64encode(pairs.T.astype("<f8").tobytes()).decode(), future.forecast(name)
    new = Forecast(name, packed, now_s, now_s - last.issued_s if last else 0.0)
    future.forecasts = [*(each for each in future.forecasts if each is not last), new]


def take_time(future: Future, now_s: float, unix_s: float | None) -> None:
    if unix_s is not None and not (
        isinstance(unix_s, int | float) and now_s < unix_s < _LAST_UNIX_S
    ):
        raise InputError(f"set_clock: expected a Unix time, as from time.time(), got {unix_s!r}")
    future.epoch_s = 0.0 if unix_s is None else float(unix_s - now_s)


def take_order(future: Future, signals: list[Signal], order: str) -> None:
    if not any(each.in_recipe for each in signals):
        raise InputError("recipe: this scenario has no [recipe]")
    if order not in _RECIPE:
        raise unknown("recipe", "order", str(order), _RECIPE)
    if future.recipe not in _RECIPE[order][0]:
        raise InputError(f"recipe: it has not been started, so there is nothing to {order}")
    future.recipe = _RECIPE[order][1]
    if order in ("start", "reset"):
        future.recipe_s, future.waits = np.zeros_like(future.recipe_s), np.zeros_like(future.waits)
