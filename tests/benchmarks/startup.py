"""Start to first command and its memory, and `--help`."""

import statistics
import subprocess
import tempfile
import time

import psutil

from guardband.examples import example_path
from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint
from guardband.scenario import load_scenario
from tests.benchmarks.harness import Row, duration, interleave
from tests.link.rig import Peer
from tests.support import GUARDBAND

EXAMPLES = ("quadrotor", "heater", "motor", "converter", "air-conditioner", "thermostat")


def first_command(name):
    """Seconds from starting `guardband run` to its first command, and its megabytes then."""
    scenario, endpoint = load_scenario(example_path(name)), private_endpoint("plant")
    y = [0.0] * len(scenario.outputs)
    with (
        tempfile.TemporaryDirectory() as folder,
        Peer(endpoint, bind=True) as plant,
        Children() as children,
    ):
        start = time.perf_counter()
        run = children.start("run", name, "--endpoint", endpoint, "--log", folder, "--no-state")
        plant.expect("hello")
        plant.say("welcome", version=1, boot=1, lease=1, hardware=False)
        plant.say("sample", boot=1, tick=0, y=y, applied=scenario.safe_input)
        plant.expect("command")
        return time.perf_counter() - start, psutil.Process(run.process.pid).memory_info().rss / 1e6


def run(quick):
    rounds, rows = 1 if quick else 5, []
    for name in EXAMPLES:
        tries = [first_command(name) for _ in range(rounds)]
        seconds, megabytes = map(statistics.median, zip(*tries, strict=True))
        ours, met = f"{duration(seconds)}, {megabytes:.0f} MB", seconds < 2 and megabytes < 120
        rows.append(
            Row(f"Start to first command, {name}", ours, target="under 2 s, 120 MB", met=met)
        )
    for words in (["--help"], ["run", "--help"], ["ctl", "--help"]):
        command = [*GUARDBAND, *words]
        (seconds,) = interleave(
            [lambda command=command: subprocess.check_output(command)], rounds=rounds + 2
        )
        case = f"`guardband {' '.join(words)}`"
        rows.append(Row(case, duration(seconds), target="under 0.3 s", met=seconds < 0.3))
    return rows
