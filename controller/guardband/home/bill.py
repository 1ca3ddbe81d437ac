"""What the inputs have cost, at the scenario's prices, since counting began."""

from datetime import UTC, datetime

from guardband.runlog.records import Step
from guardband.scenario import Scenario


class Bill:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self.prices = scenario, scenario.cost.price if scenario.cost else {}
        self.total, self.since = 0.0, datetime.now(UTC)
        self._last: Step | None = None

    def add(self, step: Step) -> None:
        """A step gives the input that was in force since the last, and so at that one's price."""
        scenario, last, self._last = self._scenario, self._last, step
        # Across a lost plant side, nobody knows what was in force.
        if last is None or step.tick != last.tick + step.missed + 1:
            return
        hours = (step.tick - last.tick) * scenario.period_s / 3600
        signals = dict(zip(scenario.signal, last.signals or (), strict=False))
        applied = dict(zip(scenario.model.inputs, step.applied or (), strict=False))
        for name, stated in self.prices.items():
            price = signals.get(stated) if isinstance(stated, str) else stated
            self.total += (price or 0.0) * (applied.get(name) or 0.0) * hours
