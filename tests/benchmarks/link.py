"""Sample to applied command, tick lateness, and 1 kHz, across real processes with logging on."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint
from guardband.link.operator import send_order
from guardband.runlog.arrays import load_log
from guardband.scenario import load_scenario, scenario_to_dict
from guardband.wire.orders import Setpoint
from tests.benchmarks.harness import Row, duration
from tests.support import SCENARIOS

PRIORITY = 50
# One process sleeps to each deadline and times a round trip; the other echoes.
ECHO = """
import json, os, sys, time, zmq
endpoint, period_s, count = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
if os.fork() == 0:
    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(endpoint)
    socket.send(b"")
    while data := socket.recv():
        socket.send(data)
    os._exit(0)
socket = zmq.Context().socket(zmq.ROUTER)
socket.bind(endpoint)
peer, times, start = socket.recv_multipart()[0], [], time.monotonic()
for tick in range(1, count + 1):
    time.sleep(max(0, start + tick * period_s - time.monotonic()))
    sent = time.monotonic()
    socket.send_multipart([peer, bytes(150)])
    socket.recv_multipart()
    times.append(time.monotonic() - sent)
socket.send_multipart([peer, b""])
os.wait()
os.unlink(endpoint.removeprefix("ipc://"))
print(json.dumps(times))
"""


def closed_loop(name, rate_hz, seconds, priority=None, orders=()):
    """The daemon's counts, and its log's steps."""
    scenario = scenario_to_dict(load_scenario(SCENARIOS / f"{name}.toml")) | {"rate_hz": rate_hz}
    with tempfile.TemporaryDirectory() as folder, Children() as children:
        path = Path(folder, "scenario.toml")
        path.write_text(tomli_w.dumps(scenario), encoding="utf-8")
        common = [path, "--endpoint", private_endpoint("plant")]
        common += ["--priority", priority] if priority else []
        children.start("sim", *common).wait_for("listening on")
        run = children.start(
            "run",
            f"--state={folder}",
            *common,
            "--duration",
            seconds,
            "--log",
            folder,
            "--name",
            Path(folder).name,
            "--json",
        )
        run.wait_for("connected")
        for order in orders:
            time.sleep(0.2)
            send_order(order, Path(folder).name)
        if run.wait():
            raise run.error()
        outcome = json.loads(run.stdout) | {"warned": "cannot have real-time" in run.stderr}
        return outcome, load_log(outcome["log"]).steps


def echo(rate_hz, seconds):
    arguments = [private_endpoint("echo"), str(1 / rate_hz), str(int(seconds * rate_hz))]
    return json.loads(subprocess.check_output([sys.executable, "-c", ECHO, *arguments]))


def cyclictest(rate_hz, seconds):
    """Lateness in seconds at normal priority, with the machine's power states left alone."""
    options = [f"-i{1_000_000 // rate_hz}", f"-l{int(seconds * rate_hz)}", "--policy=other"]
    command = ["cyclictest", "-v", "--laptop", "--default-system", *options]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    fields = (line.split(":") for line in lines)
    return [int(each[2]) / 1e6 for each in fields if len(each) == 3 and each[0].strip() == "0"]


def compared(case, ours, peer, label, most):
    ratio = ours / peer
    peer = f"{duration(peer)} ({label})"
    return Row(case, duration(ours), peer, f"{ratio:.2f}x", f"within {most}x", ratio <= most)


def paced(name, rate_hz, seconds, rounds):
    latency, late, echoed, cyclic = [], [], [], []
    for _ in range(rounds):
        steps = closed_loop(name, rate_hz, seconds)[1]
        latency += steps.latency_s[1:].tolist()
        late += steps.late_s[1:].tolist()
        echoed += echo(rate_hz, seconds)
        cyclic += cyclictest(rate_hz, seconds) if shutil.which("cyclictest") else []
    case = f"Sample to applied command, median, {name} at {rate_hz} Hz"
    yield compared(case, np.nanmedian(latency), np.median(echoed), "pyzmq echo", 3)
    case, ours = f"Tick lateness, p99, {rate_hz} Hz", np.percentile(late, 99)
    if cyclic:
        yield compared(case, ours, np.percentile(cyclic, 99), "cyclictest", 2)
    else:
        yield Row(case, duration(ours), "cyclictest is not installed")


def kilohertz(seconds):
    outcome, _ = closed_loop("motor", 1000, seconds, PRIORITY)
    share = (outcome["missed"] + outcome["late"]) / (1000 * seconds)
    case = f"1 kHz for {seconds} s, {'normal' if outcome['warned'] else 'real-time'} priority"
    return Row(case, f"{share:.3%} missed or late", target="under 0.1%", met=share < 1e-3)


def changes(count):
    orders = [Setpoint({"angle": 0.5 + k / 100}) for k in range(count)]
    outcome, _ = closed_loop("motor", 200, count * 0.3 + 2, PRIORITY, orders)
    lost = outcome["missed"] + outcome["late"]
    return Row(
        f"{count} changes of set point at 200 Hz", f"{lost} ticks lost", target="none", met=not lost
    )


def run(quick):
    rounds = 1 if quick else 3
    return [
        *paced("planar-quadrotor", 10, 6 if quick else 20, rounds),
        *paced("motor", 100, 3 if quick else 10, rounds),
        changes(10 if quick else 50),
        kilohertz(5 if quick else 60),
    ]
