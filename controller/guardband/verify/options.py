"""What a user may choose about a check."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from guardband.confidence import TOLERANCE
from guardband.errors import InputError
from guardband.verify.own_plant import Maker

DEFAULT_TIME_LIMIT_S = 120.0
MAX_RUNS = 10**12
MAX_STEPS = 1_000_000
MAX_JOBS = 256


@dataclass(frozen=True)
class VerifyOptions:
    """Without `runs`, runs are added until there is a verdict or the time is up."""

    runs: int | None = None
    steps: int | None = None
    seed: int = 0
    tolerance: float = TOLERANCE
    confidence: float = 0.95
    judge: Literal["every-step", "long-run"] = "every-step"
    excuse: tuple[tuple[float, float], ...] = ()  # stretches, in seconds, whose steps may fail
    may_drift: tuple[str, ...] = ()  # states that need not settle
    plant: str | Maker | None = None  # the user's own, in place of `[simulation]`
    mission: tuple[tuple[float, str, float], ...] = ()  # (at_s, name, new set point)
    log: str | Path | None = None  # the file or folder for the worst run, if the check fails
    time_limit_s: float | None = None
    jobs: int = 1
    cluster: str | None = None
    trace: bool = False
    advise: bool = True  # add notes on which of `verify`'s options to change

    def __post_init__(self) -> None:
        for name, value, low, high in (
            ("runs", self.runs, 1, MAX_RUNS),
            ("steps", self.steps, 1, MAX_STEPS),
            ("seed", self.seed, 0, 2**63 - 1),
            ("tolerance", self.tolerance, 0.001, 10),
            ("confidence", self.confidence, 0.5, 0.999999),
            ("time-limit", self.time_limit_s, 0.001, math.inf),
            ("jobs", self.jobs, 0, MAX_JOBS),
        ):
            if value is not None and not low <= value <= high:
                raise InputError(f"--{name}: expected {low:,} to {high:,}, got {value}")
        for start, end in self.excuse:
            if not 0 <= start < end < math.inf:
                raise InputError(f"--excuse: expected 0 <= FROM < TO, got {start:g}:{end:g}")
        for at_s, name, _ in self.mission:
            if not 0 <= at_s < math.inf:
                raise InputError(f"--setpoint {name}: expected seconds from 0 up, got {at_s:g}")
        if self.cluster is not None and self.jobs > 1:
            raise InputError("--jobs: expected either --jobs or --cluster, not both")

    @property
    def allowed_s(self) -> float:
        """A stated number of runs is finished however long it takes, unless a limit is stated."""
        return self.time_limit_s or (math.inf if self.runs else DEFAULT_TIME_LIMIT_S)
