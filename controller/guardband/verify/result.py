"""What a check found. Apart from the plots' data, this is also the form of `--json`."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from guardband.confidence import Rate, Verdict
from guardband.model import Array

Stopped = Literal["decided", "runs", "unsettled", "time", "interrupted", "failed"]
# The edges of the bands that hold 95% and 75% of the runs.
QUANTILES = (0.025, 0.125, 0.875, 0.975)


@dataclass(frozen=True)
class Cause:
    """The share of plants that fail with this constant past a cut, and the share of the others."""

    constant: str
    over: bool
    cut: float
    relative: bool  # the cut is a factor on the stated value
    failing: float
    others_failing: float


@dataclass(frozen=True)
class Finding:
    """One limit, joint group or budget. A budget has only `any_in_run`, and no runs give no rates.

    A span is a limit with `over_s`, and its `worst_step` is of the span that ends at `worst_at_s`.
    Where the risk changes with time, `risk` is the one at `worst_at_s`.
    """

    name: str
    kind: Literal["limit", "span", "joint", "budget"]
    risk: float
    verdict: Verdict
    any_in_run: Rate | None = None
    worst_step: Rate | None = None
    worst_at_s: float | None = None
    long_run: Rate | None = None
    causes: list[Cause] = field(default_factory=list)  # of a violation at the worst step


@dataclass(frozen=True)
class StateRange:
    """The least and greatest values in any run: throughout, and in the second half."""

    name: str
    whole: tuple[float, float]
    second_half: tuple[float, float]
    unsettled_runs: int


@dataclass(frozen=True)
class Cost:
    """The mean cost of a step, and its ratio to plain LQR's under the same noise."""

    mean: float
    lqr: float | None
    over_lqr: float | None


@dataclass(frozen=True)
class Trace:
    """Signals through time in the first batch: each limit's sum of terms, then each state."""

    runs: int
    ticks: Array
    mean: Array  # [tick, signal]
    quantiles: Array  # [tick, signal, quantile]
    bounds: Array  # [tick, limit], as the user wrote them


@dataclass(frozen=True)
class Curves:
    """What the plots draw. `rates` and `risks` are [step, limit or group], from step 1."""

    trace: Trace
    rates: Array
    risks: Array


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    scenario: str
    plant: str
    varied: list[str]  # the constants that differ from run to run
    law: str
    runs: int
    steps: int
    seed: int
    judge: str
    excuse: tuple[tuple[float, float], ...]
    tolerance: float
    confidence: float
    stopped: Stopped
    limits: list[Finding]
    states: list[StateRange]
    cost: Cost | None
    settled_cost: Cost | None
    rms_errors: dict[str, float]  # of each set point, where there is no cost to give
    bill: float | None  # of a run, on average
    infeasible_rate: float | None
    unsettled_runs: int
    notes: list[str]
    seconds: float
    steps_per_second: float
    unsettled_causes: list[Cause] = field(default_factory=list)
    worst_run: str | None = None  # its log
    failure: str | None = None
    curves: Curves | None = None

    def to_dict(self) -> dict[str, Any]:
        data = asdict(replace(self, curves=None))
        del data["curves"]
        return data
