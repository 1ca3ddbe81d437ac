import numpy as np
import pytest
from msgspec.structs import replace

from guardband import Controller
from guardband.scenario.schema import Control
from guardband_sim import build_plant
from tests.report.scenes import heater


@pytest.mark.parametrize("delay_s", [0, 10])
def test_an_exact_plant_does_what_the_plan_said(delay_s):
    scenario = heater()
    scenario = replace(scenario, model=replace(scenario.model, delay_s=delay_s, uncertainty=0))
    controller, plant, decisions = Controller(scenario), build_plant(scenario), []
    assert controller.ahead() is None
    for tick in range(60):
        decisions.append(controller.step(plant.measure()[0]))
        plant.step(decisions[-1].u)
        if tick == 20:
            ahead = controller.ahead()
    planned = np.interp([15, 30], ahead.lead_s, ahead.limits["too_hot"].value)
    assert planned == pytest.approx([decisions[k].estimate[1] for k in (35, 50)], abs=0.5)
    assert np.isnan(ahead.limits["too_hot"].value[0]) == bool(delay_s)
    assert ahead.inputs["power"].value[0] == pytest.approx(decisions[20].u[0], abs=5)


def test_there_is_no_plan_without_a_reading_or_under_plain_lqr():
    for scenario, y in ((heater(), np.nan), (replace(heater(), control=Control(law="lqr")), 21)):
        controller = Controller(scenario)
        controller.step([y])
        assert controller.ahead() is None
