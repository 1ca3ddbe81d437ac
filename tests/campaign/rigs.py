"""The rigs: a simulator, and the bridge before emulated devices on a pseudo-terminal."""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from guardband.examples import example_path
from guardband.link.children import Child
from guardband.link.endpoints import ipc_path, is_listening
from guardband.scenario import load_scenario, scenario_from_dict, scenario_to_dict
from guardband.wire.orders import Auto, Look, Manual, Setpoint
from tests.campaign.judge import judge
from tests.campaign.rig import FREEZES_S, SPANS_S, Rig
from tests.daemon.running import saved
from tests.link.rig import tank
from tests.support import GUARDBAND, wait_until

SERIAL_FAULTS = ("late", "corrupt", "partial", "echo", "silent", "reset", "unplug")
# A plant side that is starved of the processor cannot act in time, and a real device never is.
PRIORITY = 10
# The bridge judges these heaters over 42 s.
STUCK_S = 55


@contextmanager
def span(spans):
    start = time.monotonic()
    yield
    spans.append((start, time.monotonic()))


class SimulatorRig(Rig):
    def prepare(self):
        self.scenario = tank(input={"u": {"min": 0, "max": 10, "max_rate": 30, "safe": 0}})
        self.path = saved(self.folder, self.scenario)
        self.faults |= {"kill_viewer": 1, "freeze_viewer": 1}
        self.start_viewer()
        self.stack.callback(lambda: self.viewer.stop())

    def start_plant(self):
        arguments = [self.path, self.back, self.truth]
        command = [sys.executable, "-m", "tests.campaign.witness", *arguments]
        self.plant = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(ipc_path(self.back)), 60)

    def plant_away(self):
        return span(self.pauses)

    def start_viewer(self):
        self.viewer = Child("watch", "--daemon", self.name, "--port", 0)

    def kill_viewer(self):
        self.viewer.wait_for("Watching")
        self.viewer.process.kill()
        self.viewer.wait()
        self.start_viewer()

    def freeze_viewer(self):
        self.viewer.wait_for("Watching")
        self.freeze(self.viewer.process.pid)

    def findings(self):
        changes, deliveries = self.changes(), self.relay.deliveries
        return judge(
            self.scenario,
            changes,
            deliveries,
            travel_s=self.scenario.period_s,
            quantum=1e-12,
            pauses=self.pauses,
            writes=True,
        )


class BridgeRig(Rig):
    def __init__(self, example, folder, seed, *, watchdog):
        super().__init__(folder, seed)
        self.example, self.watchdog = example, watchdog

    def prepare(self):
        data = scenario_to_dict(load_scenario(example_path(self.example)))
        stated_noise = data["model"]["noise_covariance"]
        # A nervous filter, so that each command differs from the last and a stale one shows.
        data["model"]["noise_covariance"] = [0.01, 0.001]
        data |= {"setpoint": {"sensor": 35}, "simulation": {"noise_scale": 0.1}}
        data["cost"]["R"] = 0.02
        data["constraint"][0]["max"] = 65
        self.scenario = scenario_from_dict(data)
        self.path = saved(self.folder, self.scenario)
        # That much noise would stretch the bridge's window for a stuck sensor to nearly an hour.
        data["model"]["noise_covariance"] = stated_noise
        (self.folder / "bridge").mkdir()
        self.bridge_path = saved(self.folder / "bridge", scenario_from_dict(data))
        self.faults |= {"freeze_sensor": 3, "stick_sensor": 0.1}
        self.faults |= {} if self.watchdog else {"kill_guardian": 1}
        self.said = self.stack.enter_context((self.folder / "bridge.txt").open("a"))
        self.port = self.plug_in()

    def plug_in(self):
        self.faults |= {f"serial_{kind}": 3 for kind in SERIAL_FAULTS}
        return self.start_emulator("--link", self.folder / "port")

    def start_emulator(self, *options):
        options += ("--truth", self.truth, "--fault", "-")
        self.emulator = self.stack.enter_context(
            subprocess.Popen(
                [*GUARDBAND, "emulate", self.path, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.stack.callback(self.emulator.terminate)
        port, emulator = self.emulator.stdout.readline().strip(), psutil.Process(self.emulator.pid)
        with suppress(PermissionError):
            for each in (emulator, *emulator.children()):
                os.sched_setscheduler(each.pid, os.SCHED_FIFO, os.sched_param(PRIORITY))
        return port

    def start_plant(self):
        options = ["--endpoint", self.back, "--port", self.port, "--priority", str(PRIORITY)]
        command = [*GUARDBAND, "bridge", self.bridge_path, *options]
        self.plant = subprocess.Popen(command, stderr=self.said)
        wait_until(lambda: is_listening(ipc_path(self.back)), 60)

    def plant_away(self):
        return span(self.cuts)

    def inject(self, fault):
        if not fault.startswith("serial_"):
            return super().inject(fault)
        kind, span_s = fault.removeprefix("serial_"), self.rng.choice(SPANS_S)
        # Only its own watchdog can make a device safe while the line is down.
        spans = self.pauses if not self.watchdog else self.cuts if kind == "unplug" else []
        with span(spans):
            print(f"{kind}@0+{span_s}", file=self.emulator.stdin, flush=True)
            time.sleep(span_s)
        return None

    def freeze_sensor(self):
        span_s = self.rng.choice(FREEZES_S)
        print(f"freeze@0+{span_s}", file=self.emulator.stdin, flush=True)
        time.sleep(span_s)

    def stick_sensor(self):
        """Frozen under full power, for long enough that the bridge must trip."""
        # A trip that an earlier fault has yet to bring would hide this one.
        time.sleep(self.scenario.sensor_timeout_s)
        self.recover()
        print(f"freeze@0+{STUCK_S}", file=self.emulator.stdin, flush=True)
        self.order(Manual({"power": 100}))
        time.sleep(STUCK_S)
        fault = self.order(Look()).fault
        lines = map(json.loads, self.truth.read_text(encoding="utf-8").split("\n")[:-1])
        hottest = max(line["y"][0] for line in lines)
        if (
            "does not answer" not in (fault or "")
            or hottest > self.scenario.trip["temperature"].max
        ):
            self.problems.append(f"a stuck sensor gave {fault!r}, and the plant reached {hottest}")
        # The plant is now warm, and would get no input under the old set point.
        self.setpoint = {"sensor": 50}
        self.standing[Setpoint] = Setpoint(self.setpoint)
        for order in (self.standing[Setpoint], Auto(0)):
            self.order(order)

    def kill_guardian(self):
        (guardian,) = psutil.Process(self.plant.pid).children()
        guardian.kill()
        wait_until(lambda: self.order(Look()).fault)
        self.restart_plant()

    def after_restart(self):
        if self.after_some_steps().armed:
            self.problems.append("hardware was armed after a restart, with no request")

    def findings(self):
        changes = [next(same) for _, same in itertools.groupby(self.changes(), lambda c: c[1])]
        return judge(
            self.scenario,
            changes,
            self.relay.deliveries,
            # The bus may be busy with a read, or waiting out a reply, when a command comes.
            travel_s=self.scenario.link.silence_s,
            quantum=0.51,
            cuts=self.cuts,
            pauses=self.pauses,
        )
