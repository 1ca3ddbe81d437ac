"""The bridge: time to the safe input, memory, a Modbus read, and risk through each driver."""

import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from pymodbus.client import ModbusSerialClient

from guardband.confidence import RunningRates
from guardband.scenario import scenario_from_dict
from guardband.scenario.limits import scenario_limits
from guardband_bridge.assembly import assemble
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports.serial_port import SerialPort
from tests.benchmarks.harness import Row, duration, interleave
from tests.bridge.helpers import Rehearsal, example, on_pty
from tests.bridge.loops import LOOPS
from tests.bridge.stand import running
from tests.support import wait_until

LOSSES = {
    "daemon lost": lambda stand: stand.fall_silent(),
    "bridge killed": lambda stand: stand.bridge.process.kill(),
    "bridge frozen": lambda stand: stand.bridge.process.send_signal(signal.SIGSTOP),
}


def run(quick):
    return [*safe_times(1 if quick else 3), memory(), *modbus_reads(), *risks(quick)]


def safe_times(rounds):
    for name in ("tclab", "omron-e5c", "odrive", "board-heater"):
        for loss, lose in LOSSES.items():
            worst_s = max(_time_to_safe(name, lose) for _ in range(rounds))
            case = f"bridge: {loss} to safe input, {name}, worst of {rounds}"
            yield Row(case, duration(worst_s), target="0.5 s", met=worst_s < 0.5)


def _time_to_safe(name, lose):
    with tempfile.TemporaryDirectory() as folder, running(example(name), Path(folder)) as stand:
        stand.arm()
        wait_until(lambda: stand.power > 0)
        stand.command_for(ticks=2)
        changes = stand.watch_power()
        lost_at = time.monotonic()
        lose(stand)
        return wait_until(lambda: next((at for at, value in changes if value == 0), None)) - lost_at


def memory():
    with (
        tempfile.TemporaryDirectory() as folder,
        running(example("modbus-heater"), Path(folder)) as stand,
    ):
        stand.arm()
        stand.command_for(ticks=20)
        process = psutil.Process(stand.bridge.process.pid)
        ours, guardian = (each.memory_info().rss / 1e6 for each in (process, *process.children()))
    size = f"{ours:.0f} MB, and {guardian:.0f} MB for its guardian"
    return Row("bridge: resident memory", size, target="40 MB", met=ours < 40)


def modbus_reads(count=50):
    """Both read the same emulator at 19200 baud, where the line itself takes 12 ms."""
    with on_pty(example("modbus-heater")) as (_, terminal):
        data = example("modbus-heater", {"port": str(terminal.path)})
        (bus,) = assemble(scenario_from_dict(data), SerialPort, Interlock())
        client = ModbusSerialClient(str(terminal.path), baudrate=19200)

        def ours():
            bus.port.open()
            for _ in range(count):
                bus.devices[0].read()
            bus.port.close()

        def peer():
            with client:
                for _ in range(count):
                    client.read_holding_registers(0x2000)

        for what, clock in (("round trip", time.perf_counter), ("CPU time", time.thread_time)):
            mine, theirs = (total / count for total in interleave([ours, peer], clock=clock))
            peer_text = f"{duration(theirs)} (pymodbus client)"
            yield Row(
                f"bridge: Modbus read, {what}", duration(mine), peer_text, f"{theirs / mine:.1f}x"
            )


def risks(quick):
    ticks = 2500 if quick else 15_000
    for name, (data, settled, _) in LOOPS.items():
        rehearsal = Rehearsal(data, seed=1)
        states = rehearsal.close_loop(settled + ticks)[settled:]
        limits = scenario_limits(rehearsal.scenario)
        margins = states @ limits.h[0, :1].T - limits.g[0, 0]
        rates = RunningRates(1)
        rates.add(margins)
        (rate,), risk = rates.rates(), limits.risk[0, 0]
        found = f"{rate.estimate:.1%} ({rate.lower:.1%} to {rate.upper:.1%})"
        found += f", {np.mean(margins):.3f} from the limit"
        yield Row(
            f"bridge: {name}, {ticks} ticks", found, target=f"{risk:.0%}", met=rate.lower <= risk
        )
