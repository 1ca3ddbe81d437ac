"""How long a run is, and how the runs are cut into batches.

Nothing here may depend on the machine or the number of workers, or a seed's answer would.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from guardband.controller import Controller
from guardband.design.horizon import settling_steps
from guardband.scenario import Scenario
from guardband.scenario.sources import scenario_signals
from guardband.verify.missions import lasts_s
from guardband.verify.tally import Runs

MIN_DEFAULT_STEPS, MAX_DEFAULT_STEPS = 100, 20_000
# Wider batches spread numpy's fixed costs further, until they no longer fit the cache.
_NARROWEST, _WIDEST = 128, 2048
_NUMBERS_A_BATCH = 65_536


def natural_steps(scenario: Scenario, gains: dict[str, Any], after_s: float) -> int:
    """Enough for the loop to settle by half way, after `after_s` and each scheduled change."""
    changes = [stage.at_s for constraint in scenario.constraint for stage in constraint.schedule]
    changes += [gust.at_s for gust in scenario.simulation.gust]
    changes += [change.at_s for change in scenario.simulation.change]
    waiting = math.ceil(max([after_s, *changes]) * scenario.rate_hz + _delay_steps(scenario))
    designed = Controller(scenario, gains).design
    unhindered = settling_steps(designed.model, designed.lqr.K, designed.tuning)
    # The horizon allows for the input's limits, and has room to spare where there are any.
    steps = max(2 * waiting + max(2 * unhindered, designed.horizon), MIN_DEFAULT_STEPS)
    steps += math.ceil(max(map(lasts_s, scenario_signals(scenario)), default=0) * scenario.rate_hz)
    # The last span of a risk over time lies wholly in the settled part.
    steps = max(steps, steps // 2 + int(designed.task.goal.limits.over_steps.max(initial=0)))
    round_to = 10 ** (len(str(steps)) - 2)
    return int(-(-steps // round_to) * round_to)


def batches(scenario: Scenario, runs: int | None) -> Iterator[Runs]:
    """Equal batches that make up `runs`, or else endless ones that start small."""
    model = scenario.model
    in_transit = len(model.inputs) * _delay_steps(scenario)
    numbers = len(model.states) + len(model.inputs) + len(scenario.constraint) + in_transit / 8
    width = int(min(max(_NUMBERS_A_BATCH / numbers, _NARROWEST), _WIDEST))
    if runs is None:
        # Equations cost much the same for each run in a batch of any width.
        first = _NARROWEST // 8 if model.equations else _NARROWEST
        sizes = (min(first * 2 ** min(n // 2, 8), width) for n in itertools.count())
    else:
        # An even number of batches keeps two cores equally busy.
        count = 1 if runs < min(width, _WIDEST // 2) else 2 * math.ceil(runs / (2 * width))
        sizes = ((runs + n) // count for n in range(count))
    return itertools.starmap(Runs, enumerate(sizes))


def _delay_steps(scenario: Scenario) -> float:
    return max(scenario.model.delay_s, scenario.simulation.longest_delay_s) * scenario.rate_hz
