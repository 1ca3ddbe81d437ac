"""What a run of the daemon is asked for, and what comes of it."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from guardband.errors import InputError
from guardband.runlog.writer import Rotation


@dataclass(frozen=True)
class Options:
    endpoint: str | None = None
    log: str | Path | None = None
    duration_s: float | None = None
    arm: bool = False
    shadow: bool = False
    # Step only once the plant side is armed, and fail if it stops being so.
    until_armed: bool = False
    purpose: str = "run"
    rotation: Rotation = field(default_factory=Rotation)
    name: str | None = None
    ctl: str | None = None
    telemetry: str | None = None
    propose: str | None = None
    # Start a recipe at the first step, with no order.
    start_recipe: bool = False
    keys: Path | None = None
    # The folder of the state file; with None, nothing is kept. `fresh` ignores what is there.
    state: Path | None = None
    fresh: bool = False

    def __post_init__(self) -> None:
        if self.duration_s is not None and not 0 < self.duration_s < math.inf:
            raise InputError(f"--duration: expected seconds above 0, got {self.duration_s:g}")
        if self.arm and self.shadow:
            raise InputError("--arm: a shadow drives nothing, so it cannot arm")


@dataclass(frozen=True)
class Outcome:
    """`missed` ticks had no step; `late` ones had a step whose command did not arrive in time."""

    steps: int
    missed: int
    late: int
    dropped: int
    log: Path
    failure: str | None = None

    def __str__(self) -> str:
        late = f", {self.late} late" if self.late else ""
        dropped = f" ({self.dropped} records dropped)" if self.dropped else ""
        return f"{self.steps} steps, {self.missed} missed{late}. Log: {self.log}{dropped}"
