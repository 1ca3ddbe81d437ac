"""The only two orders that a message can become: a forecast, and a set point within a range."""

from collections.abc import Iterator

from guardband.errors import InputError
from guardband.home.forecasts import points_in
from guardband.link.mqtt.messages import Message, Unreadable, number_in
from guardband.scenario import Scenario
from guardband.scenario.names import parse_scenario
from guardband.scenario.table import unknown
from guardband.wire.orders import Forecast, Setpoint


class SignalFeed:
    """Weather or a price."""

    def __init__(self, scenario: Scenario, name: str, key: str | None) -> None:
        if name not in scenario.signal:
            raise unknown("--signal", "signal", name, scenario.signal)
        if name in _goals(scenario):
            raise InputError(
                f'--signal: "{name}" sets a limit or a set point, which no message may move; '
                "use `guardband ctl forecast`"
            )
        self._name, self._key = name, key
        self._is_price = scenario.cost is not None and name in scenario.cost.price.values()

    def order(self, message: Message, unix_s: float) -> Forecast:
        points = points_in(message, self._key, unix_s, held=self._is_price)
        return Forecast(self._name, [at - unix_s for at, _ in points], [each for _, each in points])


class SetpointFeed:
    """A set point that Home Assistant may move, within a range."""

    def __init__(self, scenario: Scenario, name: str, low: float, high: float) -> None:
        if name not in (known := dict.fromkeys([*scenario.model.states, *scenario.sensed])):
            raise unknown("--allow-setpoint", "signal", name, known)
        self._name, self._low, self._high = name, low, high

    def order(self, message: Message, unix_s: float) -> Setpoint:
        if message.retained:
            raise Unreadable("is retained, so its age is unknown")
        if not self._low <= (value := number_in(message.payload, None)) <= self._high:
            raise Unreadable(f"is {value:g}; expected {self._low:g} to {self._high:g}")
        return Setpoint({self._name: value})


def _goals(scenario: Scenario) -> Iterator[float | str]:
    trees = parse_scenario(scenario)
    yield from trees.uses(*trees.limits.values())
    yield from scenario.setpoint.values()
    for constraint in scenario.constraint:
        yield from (*constraint.bounds("min"), *constraint.bounds("max"))
