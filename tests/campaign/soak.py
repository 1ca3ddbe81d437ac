"""Long runs: python -m tests.campaign.soak week [--days N] [--rate HZ] | busy [--minutes N]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import psutil
from msgspec.structs import replace

from guardband.examples import example_path
from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint
from guardband.link.operator import Declined, send_order
from guardband.runlog.arrays import load_log
from guardband.scenario import load_scenario
from guardband.wire.orders import Look
from tests.daemon.running import saved
from tests.support import SCENARIOS, guardband

DAY_S = 86_400


def start(children, folder, path, duration_s, *sim_options):
    endpoint = private_endpoint("plant")
    sim = children.start("sim", path, "--endpoint", endpoint, *sim_options)
    sim.wait_for("listening on")
    options = ["--endpoint", endpoint, "--name", folder.name, "--log", folder / "run.mcap"]
    options += ["--state", folder]
    # Small files, so that rotation is exercised hundreds of times.
    run = children.start(
        "run", path, *options, "--duration", duration_s, "--rotate-mb", 2, "--json"
    )
    run.wait_for("connected")
    return sim, run


def week(folder, days, rate_hz):
    """Memory and descriptors of both processes through a lock-step run, and the filter's health."""
    path, uses = (
        saved(folder, replace(load_scenario(SCENARIOS / "heater.toml"), rate_hz=rate_hz)),
        [],
    )
    with Children() as children:
        sim, run = start(children, folder, path, days * DAY_S, "--fast")
        processes = [psutil.Process(child.process.pid) for child in (run, sim)]
        while run.process.poll() is None:
            with suppress(psutil.Error, Declined):
                use = [(each.memory_info().rss / 1e6, each.num_fds()) for each in processes]
                uses.append((send_order(Look(), folder.name).steps, *np.ravel(use)))
            time.sleep(2)
        run.wait()
    outcome, uses = json.loads(run.stdout), np.array(uses)
    settled = uses[uses[:, 0] > outcome["steps"] / 10]
    early, late = (np.median(part, axis=0) for part in np.array_split(settled, 4)[::3])
    print(f"{outcome['steps']} steps, {outcome['missed']} missed, {outcome['dropped']} dropped")
    for label, column in (("daemon", 1), ("simulator", 3)):
        print(
            f"{label}: {early[column]:.1f} to {late[column]:.1f} MB, "
            f"{early[column + 1]:.0f} to {late[column + 1]:.0f} descriptors"
        )
    files = sorted(folder.glob("run.*.mcap"))
    first, last = (filter_health(file) for file in (files[1], files[-2]))
    print(f"{len(files) + 1} files; residual RMS and back-off: {first} early, {last} late")
    replays = guardband("replay", files[-2], timeout=600).returncode == 0
    print(f"the last whole file {'replays' if replays else 'DOES NOT REPLAY'} alone")
    flat = (late - early)[[1, 3]].max() < 2 and (late - early)[[2, 4]].max() <= 0
    return flat and replays and np.allclose(first, last, rtol=0.25) and not outcome["missed"]


def filter_health(file):
    steps = load_log(file).steps
    residual = steps.y[:, 0] - steps.estimate[:, 1]
    return round(float(np.sqrt(np.mean(residual**2))), 4), round(float(np.median(steps.backoff)), 4)


def busy(folder, minutes):
    """Real time at 10 Hz and normal priority, with a spinning process for each core."""
    with ExitStack() as stack, Children() as children:
        for _ in range(os.cpu_count()):
            spin = f"import time\nend = time.monotonic() + {minutes * 60 + 30}\n"
            spin += "while time.monotonic() < end: pass"
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(spinner.kill)
        _, run = start(children, folder, example_path("quadrotor"), minutes * 60)
        run.wait()
    outcome = json.loads(run.stdout)
    worst_ms = np.nanmax(load_log(outcome["log"]).steps.latency_s) * 1e3
    print(
        f"{outcome['steps']} steps, {outcome['missed']} missed, {outcome['late']} late; "
        f"sample to command took at most {worst_ms:.1f} ms"
    )
    return not (outcome["missed"] or outcome["late"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=["week", "busy"])
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--rate", type=float, default=10.0, metavar="HZ")
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as name:
        folder = Path(name)
        passed = (
            week(folder, args.days, args.rate) if args.run == "week" else busy(folder, args.minutes)
        )
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
