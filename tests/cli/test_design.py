import json

import numpy as np
import pytest

from guardband import Controller
from guardband.build import build_controller
from guardband.examples import examples
from guardband.scenario import load_scenario
from tests.support import SCENARIOS, guardband


def test_json_gives_the_papers_gain_and_each_back_off():
    result = json.loads(guardband("design", SCENARIOS / "motor.toml", "--json").stdout)
    model = Controller.from_file(SCENARIOS / "motor.toml").design.model
    P, K = np.array(result["P"]), np.array(result["K"])
    closed = model.A + model.B @ K
    assert pytest.approx(0.99 * closed.T @ P @ closed + 0.05 * K.T @ K + np.diag([20, 0.2])) == P
    assert result["spectral_radius"] == pytest.approx(np.abs(np.linalg.eigvals(closed)).max())
    stop = result["limits"][0]
    assert stop["backoff"] == pytest.approx(2.0537489 * stop["sigma"])
    assert stop["mean_within"] == pytest.approx(result["rest"]["angle"])


def test_names_stay_text_and_a_mistake_exits_2(tmp_path):
    path, text = tmp_path / "s.toml", (SCENARIOS / "heater.toml").read_text(encoding="utf-8")
    path.write_text(text.replace("too_hot", "[/red]"), encoding="utf-8")
    shown = guardband("design", path).stdout
    assert all(word in shown for word in ("[/red]", "iterations", "poles", "Back-off"))
    path.write_text(text.replace("0.05", "0.7"), encoding="utf-8")
    refused = guardband("design", path, "--json")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "constraint[0].risk" in refused.stderr


def test_init_writes_an_example_that_runs_and_never_overwrites(tmp_path):
    assert all(name in guardband("init").stdout for name in ["heater", "quadrotor"])
    assert guardband("init", "thermostat", cwd=tmp_path).returncode == 0
    assert build_controller(load_scenario(tmp_path / "thermostat.toml")).limit_names
    (tmp_path / "heater.toml").write_text("mine")
    assert guardband("init", "heater", cwd=tmp_path).returncode == 2
    assert (tmp_path / "heater.toml").read_text() == "mine"
    assert 'did you mean "heater"' in guardband("init", "heeter").stderr


@pytest.mark.parametrize("name", examples())
def test_each_example_with_a_model_designs(name):
    scenario = load_scenario(examples()[name])
    if not (scenario.model.A or scenario.model.equations) and scenario.control.law != "policy":
        assert name.endswith("rig")
        return
    reading = [0.0] * len(scenario.outputs)
    controller = build_controller(scenario)
    if scenario.signal:
        controller.set_clock(None)
    assert np.isfinite(controller.step(reading).u).all()
