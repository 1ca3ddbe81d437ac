"""A log's steps or events as a CSV table."""

import functools
import io
from typing import TextIO

import msgspec

from guardband.replay.comparison import BRANCH_NAMES
from guardband.runlog.arrays import Steps, as_arrays, blocks, vector_names, window
from guardband.runlog.reader import Log
from guardband.tables import write_table

# Measurements keep their bare names; the rest are NAME.SUFFIX.
_SUFFIXES = {
    "y": "",
    "applied": ".applied",
    "sent": ".sent",
    "age": ".age",
    "u": ".command",
    "estimate": ".estimate",
    "mean": ".mean",
    "margins": ".margin",
    "psi": ".psi",
    "backoff": ".backoff",
    "backoff_noise": ".backoff_noise",
    "backoff_parameters": ".backoff_parameters",
    "backoff_adaptive": ".backoff_adaptive",
    "parameters": "",
    "deviations": ".deviation",
}
_LEADING = ("time_s", "tick")
_FLAGS = ("saturated", "fault")
_TRAILING = ("missed", "late_s", "compute_s", "latency_s")


def export_steps(log: Log, file: TextIO, start_s: float, end_s: float) -> None:
    names = vector_names(log.scenario, log.header.limit_names, log.header.parameter_names)
    last = [*_FLAGS, *_TRAILING, "branch", "mode"]
    signals = [name + suffix for key, suffix in _SUFFIXES.items() for name in names[key]]
    write_table(file, [*_LEADING, *_distinct(signals, [*_LEADING, *last]), *last], [])
    for block in blocks(log):
        steps = as_arrays(
            window(block, start_s, end_s), log.header.limit_names, log.header.parameter_names
        )
        texts = map(_texts, steps.branch.tolist(), steps.mode.tolist())
        file.writelines(map(",".join, zip(_numbers(steps), texts, strict=False)))


def export_events(log: Log, file: TextIO, start_s: float, end_s: float) -> None:
    events = (event for block in blocks(log) for event in window(block, start_s, end_s).events)
    write_table(file, ["time_s", "kind", "text"], ((e.time_s, e.kind, e.text) for e in events))


def _numbers(steps: Steps) -> list[str]:
    """Each row's numeric cells. The JSON encoder writes floats ten times as fast as `csv`."""
    rows = zip(
        *(getattr(steps, key).tolist() for key in _LEADING),
        *(column for key in _SUFFIXES for column in getattr(steps, key).T.tolist()),
        *(getattr(steps, key).astype(int).tolist() for key in _FLAGS),
        *(getattr(steps, key).tolist() for key in _TRAILING),
        strict=True,
    )
    return msgspec.json.encode(list(rows)).decode()[2:-2].replace("null", "").split("],[")


@functools.lru_cache
def _texts(branch: int, mode: str) -> str:
    """The end of a row."""
    line = io.StringIO()
    write_table(line, [BRANCH_NAMES.get(branch, ""), mode], [])
    return line.getvalue()


def _distinct(names: list[str], reserved: list[str]) -> list[str]:
    """A signal may be called `tick`; it then gets an underscore."""
    taken = dict.fromkeys(reserved)
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)[len(reserved) :]
