"""Taking up a saved state: exactly, for a replay, or after the time that a restart took."""

from contextlib import suppress
from typing import Any

import numpy as np

from guardband.control.signals.timeline import points_of
from guardband.control.state import Forecast, Moment, State, from_plain
from guardband.control.step import Stepper
from guardband.errors import InputError


def _example(stepper: Stepper) -> State:
    """With an item in each list, to show its shape."""
    like = stepper.first(1)
    seen = like.sensing.silent > 0
    drive = stepper.design.model.operating_point[None, stepper.design.model.n :]
    like.history = [Moment(like.estimate, like.learned, drive, np.zeros(seen.shape), seen)]
    like.future.forecasts = [Forecast("", "", 0.0, 0.0)]
    return like


def restored(stepper: Stepper, saved: dict[str, Any]) -> State:
    like = _example(stepper)
    try:
        if saved["fingerprint"] != like.fingerprint:
            raise ValueError("it is another model's")
        state = from_plain(like, saved)
        for forecast in state.future.forecasts:
            points_of(forecast.packed).at(np.zeros(1))
        return state
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the saved state does not fit this controller: {error}") from None


def resumed(
    stepper: Stepper, saved: dict[str, Any], tick: int, elapsed_s: float
) -> tuple[State, list[str]]:
    """The plant is taken to have had its safe input since the state was saved."""
    state = stepper.first(1, tick)
    lost = max(min(round(elapsed_s / stepper.design.model.stated.period_s) - 1, 2**40), 0)
    said = ["took up the signals' clock, and any forecasts"] * bool(stepper.design.task.signals)
    if saved.get("fingerprint", state.fingerprint) != state.fingerprint:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            state.future = from_plain(_example(stepper).future, saved["future"])
            state.future.tick += lost
        return state, ["dropped what the law had learned, as the model has changed"]
    old = restored(stepper, saved)
    # The plant did not follow its recipe meanwhile, so that goes on from where it was.
    old.future.waits[:] = True
    if lost:
        stepper.skip(old, lost, stepper.design.task.inputs.safe[None])
    old.future.waits[:], old.tick = False, tick
    stepper.law.replan(old)
    return old, ["took up what the law had learned, and the inputs in the dead time", *said]
