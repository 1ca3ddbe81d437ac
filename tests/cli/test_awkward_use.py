import io
import os
import subprocess
from pathlib import Path

import pytest
from rich.console import Console

from guardband.report.terminal_tables import print_plain_table
from tests.support import GUARDBAND, SCENARIOS, guardband

LOG = SCENARIOS.parent / "fixtures" / "v1" / "heater.mcap"


@pytest.mark.parametrize("command", [["design"], ["verify", "--runs", 50, "--tolerance", 9]])
def test_an_example_is_found_by_name(command, tmp_path):
    result = guardband(*command, "motor", cwd=tmp_path)
    assert (result.returncode, "end_stop" in result.stdout) == (0, True)


@pytest.mark.parametrize("buffering", ["", "1"])
@pytest.mark.parametrize("command", [["init"], ["export", LOG, "-o", "-"]])
def test_a_full_disk_behind_standard_output_is_an_error(command, buffering):
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run(
            [*GUARDBAND, *command],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": buffering},
        )
    assert (result.returncode, result.stderr) == (2, "error: No space left on device\n")


def test_json_and_csv_cannot_share_standard_output():
    result = guardband("export", LOG, "-o", "-", "--json")
    assert (result.returncode, result.stdout, "--json" in result.stderr) == (2, "", True)


def test_a_folder_in_the_way_is_not_met_with_advice_to_force(tmp_path):
    (tmp_path / "heater.toml").mkdir()
    result = guardband("init", "heater", "-o", tmp_path)
    assert (result.returncode, "is a folder" in result.stderr) == (2, True)


def test_figures_names_no_page_that_it_could_not_write(tmp_path):
    result = guardband("figures", "--runs", 2, "-o", tmp_path)
    assert (result.returncode, "Plots:" in result.stdout) == (2, False)


def test_a_junit_file_never_replaces_a_scenario(tmp_path):
    (path := tmp_path / "mine.toml").write_text("rate_hz = 10")
    assert guardband("hil", "odrive", "--fast", "--junit", path).returncode == 2
    assert path.read_text() == "rate_hz = 10"


def test_a_narrow_terminal_splits_no_name():
    shown = io.StringIO()
    row = ["temperature_max", "[/red]", "27 of 3,598"]
    print_plain_table(["Limit", "Risk", "Crossed"], [row], Console(file=shown, width=20))
    assert all(cell in shown.getvalue() for cell in row)


def test_a_log_folder_is_made_only_when_the_log_is(tmp_path):
    folder = tmp_path / "new" / "logs"
    assert guardband("run", tmp_path / "missing.toml", "--log", f"{folder}/").returncode == 2
    assert not folder.parent.exists()
    result = guardband("demo", "heater", "--fast", "--duration", 1, "--log", f"{folder}/")
    assert (result.returncode, len(list(folder.glob("heater-*.mcap")))) == (0, 1)
