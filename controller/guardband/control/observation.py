"""What one step is given."""

from dataclasses import dataclass

from guardband.model import Array, Counts


@dataclass(frozen=True, slots=True)
class Observation:
    """Arrays are [run, signal], but for the ages, which all runs share."""

    readings: Array  # the outputs, then the measured signals; not finite where there is none
    ages: Counts | None = None  # each reading's lateness, in ticks
    applied: Array | None = None  # the input in force since the last step, if not the last command
    missed: int = 0  # the ticks skipped since then
    proposed: Array | None = None  # for a filter. With none, it takes the safe input
