"""A log as a plant: it gives a live daemon the recorded readings, whatever that commands."""

from collections.abc import Iterator

from guardband.link.plant import Plant, Reading
from guardband.runlog.arrays import blocks, vectors
from guardband.runlog.reader import Log


class Playback(Plant):
    """The inputs it reports as applied are the recorded ones, which the readings answer to."""

    recorded = True

    def __init__(self, log: Log) -> None:
        self.played = 0
        self._readings = enumerate(_readings(log))

    def read(self, tick: int) -> Reading | None:
        reading = next((reading for index, reading in self._readings if index >= tick), None)
        self.played += reading is not None
        return reading


def _readings(log: Log) -> Iterator[Reading]:
    """One for each tick. A tick that the daemon missed has no values."""
    scenario, applied = log.scenario, log.scenario.safe_input
    outputs, inputs = len(scenario.outputs), len(scenario.model.inputs)
    for block in blocks(log):
        if not block.records:
            continue
        y = vectors(block.records, "y", outputs).tolist()
        ages = (vectors(block.records, "age", outputs) * scenario.period_s).tolist()
        given = vectors(block.records, "applied", inputs).tolist()
        for k, step in enumerate(block.records):
            applied = [
                new if new == new else old for new, old in zip(given[k], applied, strict=True)
            ]
            for _ in range(step.missed):
                yield Reading([None] * outputs, applied=applied)
            yield Reading(y[k], None if step.age is None else ages[k], applied)
