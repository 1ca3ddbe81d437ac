"""A replay's result, in words."""

from guardband.replay.comparison import Difference
from guardband.replay.recompute import Replay
from guardband.report.words import count, moment

_FIELDS = {
    "u": "the command for",
    "estimate": "the estimate of",
    "mean": "the planned mean of",
    "margins": "the margin to",
    "psi": "ψ for",
    "backoff": "the back-off from",
    "parameters": "the estimate of the parameter",
    "branch": "the branch",
    "fault": "the fault flag",
}
SHOWS = {
    "decisions": "What-if on the logged readings: the other tuning's commands act on nothing. "
    "Add --resimulate to see what the plant would have done.",
    "resimulation": "Re-simulation in closed loop: the logged scenario's model, under the "
    "disturbances recovered from the log. It is as good as that model.",
}


def replay_lines(result: Replay, shows: str) -> list[str]:
    steps = count(result.steps, "step") + f" in {result.files:,} files" * (result.files > 1)
    what = "decision" if shows == "replay" else "command"
    lines = [SHOWS[shows]] if shows in SHOWS else []
    if not result.compared:
        lines.append(f"{steps} read, but the decisions cannot be compared.")
    elif result.first:
        lines.append(f"Of {steps}, the {what} differs at {result.mismatches:,}.")
        lines.append(_first(result.first, "recomputed" if shows == "replay" else "other tuning"))
        lines += [
            f"  {name}: differs by {result.rms[name]:.3g} RMS and {largest:.3g} at most"
            for name, largest in result.largest.items()
        ]
    else:
        lines.append(f"{steps} replayed: no {what} differs.")
    return lines + result.notes + [f"The log is incomplete. {text}." for text in result.problems]


def _first(first: Difference, other: str) -> str:
    logged, now = (
        x if isinstance(x, str) else f"{x:.9g}" for x in (first.logged, first.recomputed)
    )
    subject = f"{_FIELDS[first.field]} {first.name}".strip()
    return (
        f"First difference at tick {first.tick:,} ({moment(first.time_s)}), in {subject}: "
        f"logged {logged}, {other} {now}."
    )
