"""Whether a bus is fast enough for a scenario."""

from guardband.errors import InputError
from guardband.scenario import Scenario
from guardband_bridge.bus import Bus

SAFE_WITHIN_S = 0.5
_MIN_STOP_BUDGET_S = 0.2


def too_slow(bus: Bus, scenario: Scenario, measured_read_s: float | None = None) -> str | None:
    """Why the bus will not do. Unless reads were timed, only the bytes on the line are counted."""
    traffic = [device.driver.traffic() for device in bus.devices]
    line_read_s = sum(each.read_s for each in traffic)
    read_s = max(line_read_s, measured_read_s or 0)
    # Writes cannot be timed without driving, so take them to be slowed as much as reads are.
    slowdown = read_s / line_read_s if line_read_s else 1
    write_s = slowdown * sum(each.write_s for each in traffic)
    stop_s = slowdown * sum(each.stop_s for each in traffic)
    line, cause = bus.port.line, next((each.cause for each in traffic if each.cause), None)
    if not line.has_baud:
        cause = "its replies take long to come"
    where = f"{line.port} is too slow" + (f", as {cause}" if cause else f" at {line.baud} baud")
    remedies = "" if cause else "raise the baud rate, move devices to another port, or "
    if (cycle_s := read_s + write_s) > scenario.period_s:
        return (
            f"{where}: reading takes {read_s * 1e3:.0f} ms and writing {write_s * 1e3:.0f} ms, but "
            f"the period is {scenario.period_s * 1e3:.3g} ms; {remedies}"
            f"lower rate_hz below {1 / cycle_s:.3g}"
        )
    budget_s = max(SAFE_WITHIN_S - scenario.link.silence_s, _MIN_STOP_BUDGET_S)
    if stop_s > budget_s:
        return (
            f"{where}: stopping every device takes {stop_s * 1e3:.0f} ms, and "
            f"{budget_s * 1e3:.0f} ms are left after link.hold_s; "
            f"{'raise the baud rate, or ' * line.has_baud}move devices to another port"
        )
    return None


def require_speed(buses: list[Bus], scenario: Scenario) -> None:
    for bus in buses:
        if reason := too_slow(bus, scenario):
            raise InputError(reason)
