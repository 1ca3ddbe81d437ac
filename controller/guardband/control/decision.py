"""What one step returns."""

from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Self

import numpy as np

from guardband.model import Array


class Branch(IntEnum):
    """Which form the command took."""

    FREE = 0  # K x: no limit is active
    CONSTRAINED = 1  # K_c x + u_c
    INFEASIBLE = 2  # no input meets the limits, so they give way as little as they can
    SAFE = 3  # the safe input: there is no usable reading, or no finite plan


class EventKind(StrEnum):
    """What an event is about."""

    SENSOR = "sensor"  # one fell silent, or all are back
    JUMP = "jump"  # the state moved far more than noise explains
    CHANGE = "change"  # the plant has changed, and is being learned again
    LEARNED = "learned"  # a parameter plainly differs from what was stated
    MARGIN = "margin"  # a back-off was widened or relaxed
    OUTSIDE = "outside"  # the plant is further outside a limit than noise explains
    REST = "rest"  # the set point cannot be held
    FORECAST = "forecast"  # one is missing, short or late, or is back
    RECIPE = "recipe"  # it waits for the plant
    FAILED = "failed"  # the equations or a signal gave a number that is not finite
    BUDGET = "budget"  # a policy's budget is spent
    TEST = "test"  # a test signal paused or resumed


class Event(str):
    """A sentence for people, with a `kind` for programs."""

    kind: EventKind

    def __new__(cls, kind: EventKind, text: str) -> Self:
        event = super().__new__(cls, text)
        event.kind = kind
        return event

    def __getnewargs__(self) -> tuple[EventKind, str]:  # type: ignore[override]
        return self.kind, str(self)


@dataclass(frozen=True, eq=False, slots=True)
class Decision:
    """One step's result. Later steps do not overwrite its arrays."""

    u: Array  # the command
    # For each limit:
    margins: Array  # how far inside it the estimate lies; negative is outside
    psi: Array  # the planned mean's margin less the back-off, one step ahead
    backoff_noise: Array  # the back-off for the stated noise,
    backoff_parameters: Array  # what the doubt about the parameters adds,
    backoff_adaptive: Array  # and what wider noise and surplus violations add
    estimate: Array  # the state, as the measurements so far give it
    mean: Array  # μ, the state's planned mean
    branch: Branch
    saturated: bool  # an input or rate limit holds the command back
    fault: bool  # some part of this step's measurement was missing or not finite
    events: tuple[Event, ...]  # what changed at this step; nearly always empty
    # Each named constant, or each term as a factor on the stated one; the seconds by which each
    # input acts later than stated; and each load. Then their standard deviations.
    parameters: Array = field(default_factory=lambda: np.zeros(0))
    deviations: Array = field(default_factory=lambda: np.zeros(0))
    signals: Array = field(default_factory=lambda: np.zeros(0))  # each one's value at this step

    @property
    def backoff(self) -> Array:
        """For each limit, how far inside it the mean must stay."""
        return self.backoff_noise + self.backoff_parameters + self.backoff_adaptive
