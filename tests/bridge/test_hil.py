import json
import subprocess
import sys
from pathlib import Path
from threading import Event
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest

from guardband import Controller
from guardband.examples import example_path
from guardband.hil.checks import Check, risk_checks
from guardband.hil.looks import Looking
from guardband.runlog.arrays import blocks, load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario, scenario_to_dict
from tests.bridge.helpers import example, parsed, patient, saved
from tests.plant_sim.scenarios import scalar
from tests.support import GUARDBAND, guardband, wait_until


def checks(result, status):
    return {check["name"]: check for check in parsed(result, status)["checks"]}


def test_the_daemon_closes_the_loop_over_a_pseudo_terminal(tmp_path):
    # At this rate, a command is still fresh when a busy machine gets round to it.
    path = saved(patient("tclab") | {"name": "<a & b>", "rate_hz": 2}, tmp_path)
    lax, xml = ["--max-missed", 1, "--max-latency", 60, "--no-strict"], tmp_path / "hil.xml"
    assert guardband("hil", path, "--duration", 2, "--junit", xml, *lax).returncode == 0
    (suite,) = ElementTree.parse(xml).getroot()
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == ("<a & b>", "6", "0")


def test_a_biased_sensor_fails_on_risk_and_a_slow_line_on_latency(tmp_path):
    path, xml = (
        saved(example("odrive", simulation={"sensor_bias": {"angle": -0.05}}), tmp_path),
        tmp_path / "x",
    )
    options = [
        "--fast",
        "--duration",
        60,
        "--max-latency",
        0.005,
        "--junit",
        xml,
        "--json",
        "--no-strict",
    ]
    found = checks(guardband("hil", path, *options), 1)
    failed = [name for name, check in found.items() if not check["passed"]]
    assert failed == ["risk end_stop", "latency"]
    assert len(ElementTree.parse(xml).findall(".//failure")) == 2


def test_an_axis_that_goes_through_its_stop_once_fails(tmp_path):
    data = example("odrive", simulation={"gain": 0.714}, control={"law": "lqr"})
    sooner = (
        "import guardband.hil.looks as h, guardband.cli.main as c; h.LOOKS = 100, 400; c.main()"
    )
    command = [sys.executable, "-c", sooner, "hil", saved(data, tmp_path), "--fast", "--json"]
    found = checks(subprocess.run(command, capture_output=True, text=True, timeout=120), 1)
    assert "too far for chance" in found["risk end_stop"]["detail"]
    assert " of 100 ticks (98% bounds" in found["risk speed.min"]["detail"]
    assert "finished" not in found


def test_a_run_cut_short_fails_even_if_undecided_checks_may_pass(tmp_path):
    log = tmp_path / "run.mcap"
    command = [*GUARDBAND, "hil", "odrive", "--fast", "--no-strict", "--log", str(log)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(log.exists)
        finally:
            process.terminate()
        assert b"FAIL  finished" in process.communicate(timeout=60)[0]
    assert process.returncode == 1


ADAPTER = """
import sys
from guardband import load_scenario
from guardband.link.server import serve
from guardband_sim.serve import Simulator

class Mine(Simulator):
    hardware = "hardware" in sys.argv

scenario = load_scenario(sys.argv[2])
serve(Mine(scenario), scenario, sys.argv[1], lockstep=True)
"""


@pytest.mark.parametrize(
    ("kind", "failed"), [("simulated", ["risk end_stop"]), ("hardware", ["armed"])]
)
def test_an_adapter_is_judged_on_its_readings_and_never_armed(tmp_path, kind, failed):
    (tmp_path / "mine.py").write_text(ADAPTER)
    path = saved(example("odrive", control={"law": "lqr"}), tmp_path)
    adapter = ["--adapter", f"{sys.executable} mine.py {{endpoint}} {path} {kind}", "--no-strict"]
    found = checks(guardband("hil", path, *adapter, "--duration", 5, "--json", cwd=tmp_path), 1)
    assert [name for name, check in found.items() if not check["passed"]][:1] == failed


def test_a_risk_over_a_span_has_a_trial_for_each_span():
    limit = {"terms": {"x": 1}, "max": 1, "risk": 0.05, "over_s": 10}
    scenario = scalar(noise=1.0, cost={"Q": 1, "R": 1}, constraint=[limit])
    states = 2.0 * (np.arange(6050)[:, None] % 200 == 0)
    (check,) = risk_checks(scenario, states, 0 * states, states[:, :0], 6049, 0.95)
    assert (check.verdict, check.value) == ("violated", 0.5)


def test_a_run_goes_on_until_a_look_decides_it(monkeypatch):
    monkeypatch.setattr("guardband.hil.looks.LOOKS", (3, 6, 12))
    judge = Mock(side_effect=[[Check("risk", verdict, "")] for verdict in ("undecided", "holds")])
    looking = Looking(Controller(scalar(noise=1.0, cost={"Q": 1, "R": 1})), judge, stop := Event())
    looking.reset(7)
    while not stop.is_set():
        looking.step([0], [0])
    signals, last_tick = judge.call_args.args
    assert (len(signals), last_tick) == (6, 12)


def test_a_filter_is_pushed_against_a_limit_that_a_recipe_moves(tmp_path):
    data = example("odrive", control={"law": "filter"}, recipe={"signals": ["stop"]})
    data["signal"] = {"stop": {"points": [[0, -3], [0.3, -3], [0.3, -6]]}}
    data["constraint"][0]["max"], log = "stop", tmp_path / "run.mcap"
    options = ["--fast", "--duration", 5, "--log", log, "--json"]
    found = checks(guardband("hil", saved(data, tmp_path), *options), 1)
    assert found["risk end_stop"]["value"] > 0.1
    steps = [step for block in blocks(open_log(log)) for step in block.records]
    assert np.abs(steps[-1].proposed) == 1.2


def test_lost_replies_count_as_missed_ticks():
    result = guardband(
        "hil", "modbus-heater", "--fast", "--duration", 20, "--fault=silent@9+0.8", "--json"
    )
    found = checks(result, 1)
    assert (found["missed ticks"]["passed"], found["no trip"]["passed"]) == (False, True)


def test_a_trip_can_be_what_is_expected():
    result = guardband("hil", "tclab", "--fast", "--fault=detach@0", "--expect-trip", "--json")
    assert "does not answer power" in checks(result, 0)["trip"]["detail"]


def test_a_device_that_never_answers_fails_and_does_not_hang():
    result = guardband("hil", "tclab", "--fast", "--fault=silent@0", "--json")
    assert not checks(result, 1)["armed"]["passed"]


def thermostat(folder):
    """Its policy, with a step and a window short enough to be run many times."""
    data = scenario_to_dict(load_scenario(example_path("thermostat")))
    policy = json.loads(Path(data["control"]["policy"]).read_text(encoding="utf-8"))
    policy["signals"]["step_s"], policy["window_steps"] = 60, 3
    policy["constraints"][0]["budget"] = 0.1
    (folder / "policy.json").write_text(json.dumps(policy), encoding="utf-8")
    data["control"]["policy"] = str(folder / "policy.json")
    del data["thermostat"]
    data["device"] = [
        {
            "driver": "modbus",
            "port": "/dev/ttyUSB0",
            "read": {"temperature": {"register": 0, "scale": 0.01}},
            "write": {"power": {"register": 1, "scale": 0.1, "eeprom": False}},
        }
    ]
    return data


def test_a_policy_runs_through_the_bridge_and_a_short_run_leaves_its_budget_undecided(tmp_path):
    path, log = saved(thermostat(tmp_path), tmp_path), tmp_path / "run.mcap"
    options = ["--fast", "--duration", 600, "--log", log, "--json"]
    found = checks(guardband("hil", path, *options), 1)
    assert [name for name, check in found.items() if not check["passed"]] == [
        "settled",
        "budget discomfort",
    ]
    assert found["budget discomfort"]["detail"].startswith("undecided: broken on 0.00% of 3 win")
    steps = load_log(log).steps
    assert steps.sent.any()
    assert list(steps.applied[1:, 0]) == pytest.approx(steps.sent[:-1, 0])


def test_a_budget_is_judged_on_the_true_state(tmp_path):
    data = thermostat(tmp_path) | {"initial": {"mean": [25.5]}}
    data["simulation"]["sensor_bias"] = {"temperature": -3}
    result = guardband("hil", saved(data, tmp_path), "--fast", "--duration", 600, "--json")
    assert checks(result, 1)["budget discomfort"]["detail"].startswith("violated")
