"""One run of a check again, as a log that `report` and `replay` open."""

import math
from pathlib import Path
from typing import cast

import numpy as np

from guardband.build import build_controller
from guardband.controller import Controller
from guardband.errors import InputError
from guardband.runlog.records import Told
from guardband.runlog.writer import LogWriter, Rotation
from guardband.verify.experiment import Experiment, build_truth, proposals_for
from guardband.verify.tally import Runs


@np.errstate(all="ignore")
def write_run(path: str | Path, experiment: Experiment, runs: Runs, index: int) -> Path:
    """Its whole batch is simulated, as that fixes its noise. One controller drives them all."""
    scenario = experiment.scenario
    plant = build_truth(scenario, experiment.options, runs)
    controller, whole = build_controller(scenario, experiment.gains), Rotation(math.inf, math.inf)
    with LogWriter(path, scenario, controller, rotation=whole, purpose="verify") as log:
        log.lockstep, u, proposals = True, None, proposals_for(experiment, runs)
        constants = (
            f"{name} {'× ' * each.relative}{each.values[index]:.4g}"
            for name, each in plant.drawn.items()
        )
        log.event(
            "plant", f"the worst run of a check; its plant: {', '.join(constants) or 'as stated'}"
        )
        # As a batch begins: at a Monday's midnight, and with any recipe running.
        orders = [Told(0.0, "clock")] + [Told(0.0, "recipe", "start")] * bool(scenario.recipe)
        for told in orders if scenario.signal else ():
            cast(Controller, controller).tell(told)
            log.told(told)
        for tick in range(experiment.steps):
            if changed := experiment.mission.get(tick):
                controller.update(changed)
                log.changed(changed)
            y = plant.measure()[index]
            proposed = proposals.next()[index] if proposals else None
            decision = controller.step(y, u, proposed=proposed)
            log.step(tick, y, u, decision, sent=decision.u, proposed=proposed)
            plant.step(u := decision.u)
    if log.dropped:
        raise InputError(f"{path}: {log.error or 'the disk did not keep up'}")
    return log.path
