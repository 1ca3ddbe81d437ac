"""The signals by which limits are judged."""

import numpy as np

from guardband.model import Array, Counts
from guardband.scenario import Scenario
from guardband.scenario.sources import scenario_signals


def stated_signals(scenario: Scenario, ticks: Counts) -> Array:
    """[tick, signal], and last the time, as `Limits.margins` takes them."""
    t = np.asarray(ticks * scenario.period_s, float)
    return np.column_stack([*(signal.at(t) for signal in scenario_signals(scenario)), t])
