"""Whether a controller can keep its rate on this machine, found by trying it on a simulation."""

import statistics
import time
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from guardband.controller import Controller
from guardband.interface import AnyController
from guardband.scenario.simulation import Simulation
from guardband_sim import build_plant

# A quick controller is passed after a few steps. A slow one gets longer, as the first are slowest.
_FEW_STEPS, _MOST_STEPS, _LEAST_STEPS = 20, 200, 3
_MOST_S = 2.0


def too_slow(controller: AnyController) -> str | None:
    """Why it cannot keep its rate. Leaves the controller reset."""
    scenario = controller.scenario
    # A policy's step is a look-up, and its scenario need have no model to simulate.
    if scenario.control.law == "policy":
        return None
    step_s = _median_step_s(controller)
    controller.reset()
    if step_s < scenario.period_s:
        return None
    return (
        f"rate_hz: cannot keep the rate of {scenario.rate_hz:g} Hz. A step takes "
        f"{step_s * 1e3:.4g} ms on this machine, and the period is {scenario.period_s * 1e3:.4g} "
        f"ms; lower rate_hz below {1 / step_s:.3g}, or use fewer states, inputs or constraints"
    )


@np.errstate(all="ignore")
def _median_step_s(controller: AnyController) -> float:
    """In processor time, so that a machine which is busy as it boots refuses nothing."""
    # The model itself: [simulation] has no say in whether real hardware may run.
    scenario = replace(controller.scenario, simulation=Simulation())
    plant, period_s = build_plant(scenario), scenario.period_s
    times: list[float] = []
    if isinstance(controller, Controller):
        controller.set_clock(None)
    u = np.array(scenario.safe_input)
    # A simulation that diverges says nothing against the real plant.
    with suppress(ArithmeticError, np.linalg.LinAlgError):
        while len(times) < _LEAST_STEPS or (len(times) < _MOST_STEPS and sum(times) < _MOST_S):
            y, start = plant.measure()[0], time.thread_time()
            u = controller.step(y, u).u
            controller.get_ready()
            times.append(time.thread_time() - start)
            if len(times) >= _FEW_STEPS and statistics.median(times) < period_s:
                break
            plant.step(u)
    return statistics.median(times or [0.0])
