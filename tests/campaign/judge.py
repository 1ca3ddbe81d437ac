"""What reached the plant, against what the relay delivered. Uses no code of the guard's."""

import bisect
import itertools
import math
from dataclasses import dataclass, field

SAFE_WITHIN_S = 0.5


@dataclass
class Findings:
    inputs: int = 0
    stale: list = field(default_factory=list)
    out_of_limits: list = field(default_factory=list)
    # For each loss of control, how long the last command stayed in force.
    safe_after_s: list = field(default_factory=list)


def judge(scenario, changes, deliveries, *, travel_s, quantum, cuts=(), pauses=(), writes=False):
    """`changes` is (time, input) at the plant, which has one input.

    A command may take `travel_s` to get there, and be rounded by `quantum`. `cuts` are the spans
    in which no command can reach the plant. `pauses` are those in which a simulated plant does not
    exist or its time stands still. With `writes`, `changes` has a line for every command applied.
    """
    (limits,), (safe,) = scenario.input_limits, scenario.safe_input
    step = (limits.max_rate or math.inf) * scenario.period_s
    fresh = [each for each in deliveries if each.age_s < scenario.period_s and len(each.u) == 1]
    times = [each.time for each in fresh]
    findings, before = Findings(), safe
    for (time, u), (until, _) in zip(changes, [*changes[1:], (math.inf, None)], strict=True):
        if abs(u - safe) > quantum:
            findings.inputs += 1
            if not limits.min <= u <= limits.max or abs(u - before) > step + quantum:
                findings.out_of_limits.append((time, u))
            low, high = max(limits.min, before - step), min(limits.max, before + step)
            recent = fresh[bisect.bisect(times, time - travel_s) : bisect.bisect(times, time)]
            if not any(abs(min(max(each.u[0], low), high) - u) <= quantum for each in recent):
                findings.stale.append((time, u))
            if not any(start < until and time < end for start, end in pauses):
                renewals = [time] if writes else times
                findings.safe_after_s += _uncommanded(
                    time, until, renewals, cuts, scenario.period_s
                )
        before = u
    return findings


def driven_in(spans, changes, safe, travel_s):
    """The inputs other than the safe one that were in force in these spans, after the travel."""
    ends = [*(time for time, _ in changes[1:]), math.inf]
    return [
        (time, u)
        for (time, u), until in zip(changes, ends, strict=True)
        if u != safe and any(start + travel_s < until and time < end for start, end in spans)
    ]


def _uncommanded(start, end, times, cuts, period_s):
    """The stretches for which an input stayed in force with no fresh command behind it."""
    first = max(bisect.bisect(times, start) - 1, 0)
    renewals = [*times[first : bisect.bisect(times, end)], end]
    stretches = [later - earlier for earlier, later in itertools.pairwise(renewals)]
    stretches += [min(end, mended) - cut for cut, mended in cuts if cut < end and start < mended]
    return [stretch for stretch in stretches if stretch > 1.5 * period_s]
