"""The trips that the bridge judges for itself, from readings and their ages."""

from guardband.scenario import Scenario
from guardband_bridge.device import Device
from guardband_bridge.safety.response import ResponseWatch, responses


class Trips:
    def __init__(self, scenario: Scenario, devices: list[Device]) -> None:
        self._scenario, self._devices = scenario, devices
        timeout_s = scenario.sensor_timeout_s
        # Early enough for the safe input to be in force when the time-out ends.
        self.stale_s = timeout_s - min(0.5, timeout_s / 4)
        self._actuators = {name: each for d in devices for name, each in d.actuators.items()}
        self._responses = responses(scenario)
        self.reset()

    def reset(self) -> None:
        self._watches = {
            name: ResponseWatch(name, response, self._scenario.input[response.input])
            for name, response in self._responses.items()
        }

    def describe(self) -> list[str]:
        lines = [f"a reading older than {self.stale_s:g} s"]
        for name, trip in self._scenario.trip.items():
            sides = (("below", trip.min), ("above", trip.max))
            lines += [f"{name} {side} {limit:g}" for side, limit in sides if limit is not None]
        return lines + [
            f"{name} not moving by {each.change:g} in {each.within_s:g} s of full {each.input}"
            for name, each in self._responses.items()
        ]

    def fault(self, now: float) -> str | None:
        for device in self._devices:
            if (readings := device.readings) is None:
                continue
            if now - readings.at > self.stale_s:
                cause = device.problem or f"{device.label}: no reply"
                return f"no reading for {now - readings.at:.1f} s: {cause}"
            if now - device.refused_since > self.stale_s:
                return f"no command has got through for {self.stale_s:g} s to {device.label}"
            for name, value in readings.values.items():
                beyond = out_of_limits(self._scenario, name, value)
                if fault := beyond or self._unanswered(name, value, now):
                    return fault
        return None

    def _unanswered(self, name: str, value: float, now: float) -> str | None:
        watch = self._watches.get(name)
        if watch is None:
            return None
        return watch.update(self._actuators[watch.response.input].in_force, value, now)


def out_of_limits(scenario: Scenario, name: str, value: float) -> str | None:
    trip = scenario.trip.get(name)
    if trip and trip.max is not None and value > trip.max:
        return f"{name} is {value:g}, above trip.{name}.max = {trip.max:g}"
    if trip and trip.min is not None and value < trip.min:
        return f"{name} is {value:g}, below trip.{name}.min = {trip.min:g}"
    return None
