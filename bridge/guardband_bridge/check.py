"""Read each device and time it, without driving anything."""

import statistics
import threading
from dataclasses import dataclass, field

from guardband.link.trips import Trips
from guardband.scenario import Scenario
from guardband_bridge.bus import Bus
from guardband_bridge.device import Device
from guardband_bridge.errors import DeviceError, LineError, NoReading
from guardband_bridge.safety.timing import too_slow
from guardband_bridge.service import opened
from guardband_bridge.workers import PATIENCE_S

_READS = 10


@dataclass
class DeviceReport:
    device: str
    identity: str | None = None
    values: dict[str, float] = field(default_factory=dict)
    round_trip_ms: float | None = None
    slowest_ms: float | None = None
    failed_reads: int = 0
    watchdog: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass
class CheckReport:
    ok: bool
    devices: list[DeviceReport]
    trips: list[str]
    problems: list[str]

    def lines(self) -> list[str]:
        lines = []
        for each in self.devices:
            lines.append(f"{each.device}: {each.identity or 'not found'}")
            lines += [f"  {name} = {value:g}" for name, value in each.values.items()]
            if each.round_trip_ms is not None:
                lines.append(f"  round trip {each.round_trip_ms} ms, at most {each.slowest_ms} ms")
            lines += [f"  note: {note}" for note in each.notes]
        lines += ["trips:", *(f"  {trip}" for trip in self.trips)]
        return lines + ([f"problem: {problem}" for problem in self.problems] or ["ok"])


def check(buses: list[Bus], scenario: Scenario, stop: threading.Event) -> CheckReport:
    """Each port is open only for its turn, as a broker drops a connection that is left idle."""
    reports, problems, trips = [], [], Trips(scenario, hardware=True)
    for bus in buses:
        read_s = 0.0
        with opened([bus], stop):
            for device in bus.devices:
                reports.append(report := DeviceReport(device.label, notes=device.driver.notes()))
                report.watchdog = device.driver.has_watchdog
                try:
                    _find(device, report, trips.stale_s, stop)
                    read_s += _measure(device, report)
                except DeviceError as error:
                    problems.append(f"{device.label}: {error}")
                beyond = (trips.beyond(*reading) for reading in report.values.items())
                problems += filter(None, beyond)
        problems += filter(None, [too_slow(bus, scenario, read_s)])
    return CheckReport(not problems, reports, trips.describe(), problems)


def _measure(device: Device, report: DeviceReport) -> float:
    now, times, errors = device.driver.port.now, [], []
    for _ in range(_READS):
        started_at = now()
        try:
            device.read()
            times.append(now() - started_at)
        except LineError as error:
            errors.append(error)
    report.failed_reads = len(errors)
    if device.readings:
        report.values = dict(device.readings.values)
        report.round_trip_ms = round(statistics.median(times) * 1e3, 1)
        report.slowest_ms = round(max(times) * 1e3, 1)
    if errors:
        raise LineError(f"{len(errors)} of {_READS} reads failed, the last with: {errors[-1]}")
    device.vet()
    report.notes += device.driver.inspect()
    return statistics.median(times)


def _find(device: Device, report: DeviceReport, stale_s: float, stop: threading.Event) -> None:
    """A sensor that cannot be asked gets as long to report as the scenario allows it."""
    port = device.driver.port
    started_at = port.now()
    while not stop.is_set():
        try:
            device.identify()
            report.identity = device.identity
            if port.line.has_broker:
                device.read()
            return
        except LineError as error:
            patience_s = max(PATIENCE_S, stale_s) if isinstance(error, NoReading) else PATIENCE_S
            if port.now() > started_at + patience_s:
                raise
            port.pause(0.1)
    raise DeviceError("interrupted")
