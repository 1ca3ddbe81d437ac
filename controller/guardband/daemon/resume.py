"""What still fits the plant after a restart of either side. Each function says what it did."""

import math
import time

from guardband.daemon.modes import Modes
from guardband.daemon.state_file import LawState
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.wire.messages import Sample

# After a longer absence, an input that was set by hand may no longer suit the plant.
_MANUAL_LIFE_S = 300.0


def ticks_since(before: LawState | None, sample: Sample) -> float:
    """Infinite unless the plant side stayed up, as only then is the time known for sure."""
    if before and before.boot == sample.boot and before.tick <= sample.tick:
        return sample.tick - before.tick
    return math.inf


def resume_law(
    controller: AnyController, before: LawState, sample: Sample, hardware: bool
) -> list[str]:
    if before.hardware != hardware:
        where = "hardware" if before.hardware else "a simulated plant"
        return [f"dropped what the law had learned, as that was on {where}"]
    ticks, period_s = ticks_since(before, sample), controller.scenario.period_s
    elapsed_s = time.time() - before.stepped_at if math.isinf(ticks) else ticks * period_s
    try:
        return controller.resume(before.snapshot, max(elapsed_s, period_s))
    except InputError as error:
        controller.reset(sample.tick)
        return [f"dropped what the law had learned: {error}"]


def resume_manual(modes: Modes, values: dict[str, float], away_s: float, disarming: bool) -> str:
    dropped = "the manual input is back at the safe input"
    if away_s > _MANUAL_LIFE_S:
        return f"{dropped}, as the plant side restarted or was left for long"
    if disarming:
        return f"{dropped}, as the plant is disarmed"
    try:
        modes.to_manual(values)
    except InputError as error:
        return f"{dropped}: {error}"
    listed = ", ".join(f"{name} = {value:.12g}" for name, value in values.items())
    return f"took up the operator's manual input, {listed}"
