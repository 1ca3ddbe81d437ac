import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import guardband

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "deploy/systemd").glob("*.service"))


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    result = subprocess.run([name, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_systemd_accepts_the_units_without_a_warning():
    assert len(UNITS) == 5
    result = tool("systemd-analyze", "verify", "--recursive-errors=no", *UNITS)
    assert "guardband" not in result.stderr


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_each_unit_is_hardened_and_uses_options_that_exist(unit):
    for command, rest in re.findall(r"env guardband (\w+)(.*)", unit.read_text(encoding="utf-8")):
        manual = re.sub(r"\x1b\[[0-9;]*m", "", guardband(command, "--help").stdout)
        assert all(option in manual for option in re.findall(r"--[\w-]+", rest))
    tool("systemd-analyze", "security", "--offline=yes", "--threshold=25", unit)


def test_alerts_fire_when_they_should():
    tool("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_alerts_name_only_metrics_that_the_viewer_has():
    rules = (ROOT / "deploy/prometheus/alerts.yml").read_text(encoding="utf-8")
    source = (ROOT / "controller/guardband/report/metrics.py").read_text(encoding="utf-8")
    for name in set(re.findall(r"guardband_(\w+)", rules)):
        assert name.removesuffix("_total") in source


def test_the_firmware_can_be_flashed_through_a_nanos_old_boot_loader(tmp_path):
    options = ("--dry-run", "-C", ROOT / "deploy/firmware", f"BUILD={tmp_path}", "PORT=none")
    assert "-b 115200" in tool("make", *options, "flash").stdout
    assert "-b 57600" in tool("make", *options, "flash", "BAUD=57600").stdout
