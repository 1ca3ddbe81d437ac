"""Benches, scripted peers and processes for the bridge's tests."""

import json
import shutil
import subprocess
import threading
import time
import tomllib
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import tomli_w

from guardband import Controller
from guardband.confidence import RunningRates
from guardband.examples import example_path
from guardband.link.guard import InputLimits
from guardband.scenario import scenario_from_dict
from guardband.scenario.limits import scenario_limits
from guardband_bridge.assembly import assemble
from guardband_bridge.emulators import terminals
from guardband_bridge.emulators.base import Emulator
from guardband_bridge.emulators.bench import Bench
from guardband_bridge.emulators.cable import emulator_for
from guardband_bridge.emulators.faults import Script
from guardband_bridge.emulators.rig import SUBSTEPS, Rig
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports import real_port
from guardband_sim import build_plant

DEVICES = ["tclab", "tclab-1.01", "modbus-heater", "omron-e5c", "watlow-pm", "board-heater"]
DEVICES += ["delta-vfd", "odrive", "board-motor"]
NETWORKED = ["modbus-tcp-heater", "gateway", "mqtt-heater"]


def example(name, device=None, /, **tables):
    """An example as plain data, with keys of its device and whole tables replaced."""
    if name == "tclab-1.01":
        name, device = "tclab", {"baud": 9600} | (device or {})
    if name == "gateway":
        name, device = "modbus-heater", {"port": "rtu+tcp://127.0.0.1:4196"} | (device or {})
    data = tomllib.loads(example_path(name).read_text(encoding="utf-8"))
    data["device"][0] |= device or {}
    return data | tables


def modbus_heater(read=None, write=None, device=None, **tables):
    data = example("modbus-heater", device, **tables)
    data["device"][0]["read"]["temperature"] |= read or {}
    data["device"][0]["write"]["power"] |= write or {}
    return data


def patient(name, hold_s=60):
    """For real time. Timing is judged in virtual time, so a busy machine must trip nothing here."""
    tables = {"link": {"hold_s": hold_s}, "control": {"sensor_timeout_s": 60}}
    return example(name, {"timeout_s": 2}, **tables)


def saved(data, folder):
    path = folder / "scenario.toml"
    path.write_text(tomli_w.dumps(data), encoding="utf-8")
    return path


def make_rig(data, seed=0, start=0.0, truth=None):
    scenario = scenario_from_dict(data)
    physics = build_plant(scenario, seed=seed, period_s=scenario.period_s / SUBSTEPS)
    rig = Rig(scenario, physics, Script(), start, truth)
    rig.physics = physics
    return rig


class Rehearsal:
    """A bench in virtual time, driven as the link's server drives it."""

    def __init__(self, data, seed=0, emulate=emulator_for, faults=()):
        self.rig = make_rig(example(data) if isinstance(data, str) else data, seed)
        self.scenario = self.rig.scenario
        self.rig.script.faults += Script(faults).faults
        self.bench = Bench(self.scenario, self.rig, seed, emulate)
        self.emulator = self.bench.ports[0].cable.emulators[0]
        self.sent = []
        for port in self.bench.ports:
            port.cable.send = self._tapped(port.cable.send)
        self.tick = 0
        self.reading = self.bench.read(0)

    def _tapped(self, send):
        return lambda data, now: (self.sent.append(data), send(data, now))

    @property
    def fault(self):
        return self.bench.check()

    @property
    def u(self):
        """What the plant really gets."""
        return list(self.rig.inputs.values())

    def inject(self, *faults):
        for port in self.bench.ports:
            port.clock = max(port.clock, self.bench.clock)
        for fault in faults:
            self.rig.script.add(fault, self.bench.clock)

    def step(self, u):
        self.bench.write(u or self.scenario.safe_input, u is not None)
        self.tick += 1
        self.reading = self.bench.read(self.tick)
        return self.reading

    def hold(self, u, seconds):
        """Command `u` (None for the safe input) at every tick, and give the readings."""
        return [self.step(u) for _ in range(round(seconds * self.scenario.rate_hz))]

    def gentle(self):
        """An input that is clearly on, and trips nothing for a while."""
        return [{"odrive": 0.02, "board-motor": 0.24}.get(self.scenario.name, 20.0)]

    def close_loop(self, ticks):
        """The true state at each tick."""
        states = np.array(list(self.closed_loop(ticks)))
        assert self.fault is None
        return states

    def closed_loop(self, ticks):
        controller, limits = Controller(self.scenario), InputLimits(self.scenario)
        for _ in range(ticks):
            reading = self.reading
            y = [np.nan if value is None else value for value in reading.y]
            age = [age_s * self.scenario.rate_hz for age_s in reading.age_s]
            u = controller.step(y, reading.applied, age=age).u.tolist()
            self.step(limits.clamp(u, reading.applied))
            yield self.rig.physics.state[0].copy()


class Tampered(Emulator):
    """A sound emulator whose replies pass through `change(request, reply)`."""

    def __init__(self, driver, rig):
        self.inner = emulator_for(driver, rig)
        super().__init__(self.inner.wiring)
        self.turnaround_s = self.inner.turnaround_s
        self.change = lambda request, reply: reply

    def reset(self, now):
        self.inner.reset(now)

    def receive(self, data, now):
        return self.change(data, self.inner.receive(data, now))


@contextmanager
def on_pty(data, *, emulate=None, **options):
    """The scenario's devices in real time, in a thread. Gives the rig and the first terminal."""
    rig, stop = make_rig(data, start=time.monotonic()), threading.Event()
    with ExitStack() as stack:
        served = list(terminals.plug_in(stack, rig, **options).values())
        if emulate:
            served[0].cable = emulate(rig)
        thread = threading.Thread(target=terminals.serve, args=(served, stop))
        thread.start()
        try:
            yield rig, served[0]
        finally:
            stop.set()
            thread.join()


@contextmanager
def connected(data):
    """The scenario's devices on real ports, with no bus to run them."""
    buses = assemble(scenario_from_dict(data), real_port, Interlock())
    devices = [device for bus in buses for device in bus.devices]
    with ExitStack() as stack:
        for bus in buses:
            stack.callback(bus.port.close)
            bus.port.open()
        yield devices


def assert_holds_its_risk(scenario, states, settled, within):
    limits = scenario_limits(scenario)
    margins = states @ limits.h[0].T - limits.g[0]
    rates = RunningRates(len(limits.names))
    rates.add(margins[settled:])
    for rate, risk in zip(rates.rates(), limits.risk[0], strict=True):
        assert rate.lower <= risk
        assert rate.estimate <= 2 * risk
    assert 0 < np.mean(margins[settled:, 0]) < within
    assert margins[:, 0].min() > -2 * within


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def compile_c(source, output, library, *flags):
    require("gcc", "pkg-config")
    found = subprocess.run(["pkg-config", "--cflags", "--libs", library], capture_output=True)
    if found.returncode:
        pytest.skip(f"the development package of {library} is not installed")
    command = ["gcc", "-O2", source, "-o", output, *found.stdout.decode().split(), *flags]
    subprocess.run(command, check=True)
    return output


def parsed(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)
