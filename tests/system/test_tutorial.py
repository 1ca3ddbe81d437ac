"""The tutorial's own commands, judged by the emulator's true temperature."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from guardband.link.children import Children
from tests.support import guardband

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.timeout(800)
def test_five_commands_give_a_controller_that_holds_its_risk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^guardband (.*?)(?: &)?$", TUTORIAL.read_text("utf-8"), re.M)
    init, bridge, *steps = map(shlex.split, lines)
    assert [words[0] for words in steps] == ["record", "identify", "verify", "run", "report"]
    assert guardband(*init).returncode == 0
    results = {}
    with Children() as children:
        children.start(*bridge, "--truth", "truth.jsonl").wait_for("listening on")
        for words in steps:
            # How soon a verdict comes is for the benchmarks, as other tests share the cores.
            patient = ["--time-limit", "600"] * (words[0] == "verify")
            result = guardband(*words, *patient, "--json", timeout=620)
            assert result.returncode == 0, result.stderr
            results[words[0]] = json.loads(result.stdout)
    assert abs(results["identify"]["gain"][0][0] - 0.77) < 0.03
    assert results["verify"]["verdict"] == "holds"
    assert (results["run"]["steps"], results["run"]["missed"]) == (3600, 0)
    assert Path("run.html").exists()

    truth = [json.loads(line) for line in Path("truth.jsonl").read_text().splitlines()]
    temperature = np.array([row["y"][0] for row in truth if "tick" in row])[-3600:]
    print(f"above the limit: {np.mean(temperature > 45):.2%}, mean {temperature[600:].mean():.2f}")
    assert np.mean(temperature > 45) <= 0.05
    assert temperature[600:].mean() > 44.6
