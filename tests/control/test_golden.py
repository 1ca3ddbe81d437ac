"""Guards the laws against change by accident.

After a change that is meant, write the traces again with `python -m tests.control.test_golden`.
If the last law was released, raise `Controller.law_version` too.
"""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from guardband import Controller
from guardband.scenario.simulation import Gust, Simulation
from guardband_sim import build_plant
from tests.control.plants import PLANTS, stock
from tests.support import SCENARIOS

GOLDEN = SCENARIOS.parent / "golden.json"
CASES = {name: stock(name) for name in ("motor", "fan", "planar-quadrotor", "inverse-response")}
CASES |= {name: PLANTS[name][0] for name in ("cart-pole-sensor", "delayed-motor", "slew", "tanks")}
CASES["paper"] = stock("paper-quadrotor", control={"law": "paper", "penalty": 100})


def record(scenario):
    """On a weak plant with a gust."""
    gust = Gust(30 * scenario.period_s, {scenario.model.states[0]: -0.3})
    plant = build_plant(replace(scenario, simulation=Simulation(gain=0.8, gust=[gust])))
    law, steps = Controller(scenario), []
    for _ in range(50):
        y = plant.measure()[0].round(6)
        u = law.step(y, steps[-1][1] if steps else None).u.round(6)
        steps.append([y.tolist(), u.tolist()])
        plant.step(u)
    return steps


@pytest.mark.parametrize("name", CASES)
def test_the_commands_are_those_on_record(name):
    golden, law = json.loads(GOLDEN.read_text()), Controller(CASES[name])
    assert golden["law_version"] == law.law_version
    size, applied = np.abs([u for _, u in golden[name]]).max(), None
    for y, u in golden[name]:
        assert law.step(y, applied).u == pytest.approx(u, abs=1e-3 * size)
        applied = u


if __name__ == "__main__":
    traces = {"law_version": Controller.law_version} | {n: record(s) for n, s in CASES.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in traces.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
