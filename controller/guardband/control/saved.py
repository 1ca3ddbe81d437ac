"""Taking up a saved state: exactly, for a replay, or after the time that a restart took."""

from typing import Any

import numpy as np

from guardband.control.state import Forecast, Moment, State, from_plain
from guardband.control.step import Stepper
from guardband.errors import InputError


def restored(stepper: Stepper, saved: dict[str, Any]) -> State:
    like = stepper.first(1)
    seen = like.sensing.silent > 0
    drive = stepper.design.model.operating_point[None, stepper.design.model.n :]
    like.history = [Moment(like.estimate, like.learned, drive, np.zeros(seen.shape), seen)]
    like.future.forecasts = [Forecast("", "", 0.0, 0.0)]
    try:
        if saved["fingerprint"] != like.fingerprint:
            raise ValueError("it is another model's")
        return from_plain(like, saved)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the saved state does not fit this controller: {error}") from None


def resumed(
    stepper: Stepper, saved: dict[str, Any], tick: int, elapsed_s: float
) -> tuple[State, list[str]]:
    """The plant is taken to have had its safe input since the state was saved."""
    state = stepper.first(1, tick)
    if saved.get("fingerprint", state.fingerprint) != state.fingerprint:
        return state, ["dropped what the law had learned, as the model has changed"]
    old, design = restored(stepper, saved), stepper.design
    lost = min(round(elapsed_s / design.model.stated.period_s) - 1, 2**40)
    if lost > 0:
        stepper.skip(old, lost, design.task.inputs.safe[None])
    old.tick = tick
    stepper.law.replan(old)
    return old, ["took up what the law had learned, and the inputs in the dead time"]
