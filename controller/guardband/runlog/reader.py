"""A log's records in order, across the files of a set, in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from guardband.errors import InputError
from guardband.runlog import naming
from guardband.runlog.container import Damage, is_log, read_messages
from guardband.runlog.records import FORMAT_VERSION, Checkpoint, End, Header, Record, decode
from guardband.scenario import Scenario, scenario_from_dict

__all__ = ["Log", "LogPaths", "is_log", "log_files", "logged_scenario", "open_log"]

LogPaths = str | Path | Iterable[str | Path]
# A run's id, a place in its set, and the file that holds it.
Part = tuple[str, int, Path]

_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Log:
    """The files of one run. All but the header and scenario is known only once it is read."""

    def __init__(self, files: list[Path], header: Header, problems: list[str], whole: bool) -> None:
        self.files, self.header = files, header
        self.scenario = logged_scenario(header.scenario, files[0])
        self.problems = list(problems)
        self.dropped, self.end_s = 0, 0.0
        # Whether files of the run were left out on purpose.
        self.partial = not whole and header.part > 0
        self._known_problems, self._whole = problems, whole

    @property
    def complete(self) -> bool:
        """Every file was closed in good order, and no record or file between them is lost."""
        return not self.problems

    def batches(self) -> Iterator[list[Record]]:
        """The records, a chunk at a time."""
        self.problems, self.dropped = list(self._known_problems), 0
        for path in self.files:
            try:
                yield from self._file_batches(path)
            except Damage as damage:
                self.problems.append(f"{path.name}: {damage}; it was read up to there")

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self.batches())

    def _file_batches(self, path: Path) -> Iterator[list[Record]]:
        last = None
        for batch in _decoded(path):
            for record in [r for r in batch if type(r) is Checkpoint or type(r) is End]:
                last = record
                if record.dropped:
                    self.dropped += record.dropped
                    self.problems.append(
                        f"{path.name}: {record.dropped:,} records before {record.time_s:.1f} s "
                        "were dropped, as the disk was full or slow"
                    )
            self.end_s = batch[-1].time_s if batch else self.end_s
            yield batch
        if not isinstance(last, End):
            raise Damage("it has no closing record")
        if last.continued and path == self.files[-1]:
            if self._whole:
                self.problems.append(f"{path.name}: the run goes on in a file that is missing")
            else:
                self.partial = True


def open_log(paths: LogPaths, *, alone: bool = False) -> Log:
    """One file, several files of one run, or a folder that holds one run.

    The name that a run began with stands for its whole rotated set, unless `alone`.
    """
    named = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
    found = (file for path in named for file in log_files(path, alone))
    files = list({file.resolve(): file for file in found}.values())
    parts, problems = _survey(files, named)
    # One later file of a set is complete in itself. Anything more stands for the run.
    whole = not alone and not (files == named[:1] and parts[0][1] > 0)
    before = -1 if whole else parts[0][1]
    for _, part, file in parts:
        if part > before + 1:
            problems.append(
                f"{file.name}: files missing from the set before it: {part - before - 1}"
            )
        before = part
    return Log([file for *_, file in parts], _header(parts[0][2]), problems, whole)


def _survey(files: list[Path], named: list[Path]) -> tuple[list[Part], list[str]]:
    """The readable files in order, and what is wrong with the others."""
    parts, problems = [], []
    for file in files:
        try:
            header = _header(file)
        except Damage as damage:
            problems.append(f"{file}: {damage}")
        except InputError as error:
            if file in named:
                raise
            problems.append(str(error))
        else:
            parts.append((header.run, header.part, file))
    if not parts:
        raise InputError(problems[0] if problems else "expected a log file")
    parts.sort()
    _check_one_run(parts)
    return parts, problems


def logged_scenario(data: dict[str, object], source: Path) -> Scenario:
    try:
        return scenario_from_dict(data)
    except InputError as error:
        raise InputError(f"{source}: the scenario in the log: {error}") from None


def log_files(path: Path, alone: bool) -> list[Path]:
    """The files that one argument stands for."""
    try:
        if not path.is_dir():
            return [path] if alone else naming.set_files(path) or [path]
        found = sorted(path.glob(f"*{naming.SUFFIX}"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not found:
        raise InputError(f"{path}: the folder holds no {naming.SUFFIX} file")
    return found


def _check_one_run(parts: list[Part]) -> None:
    for (run, part, file), (next_run, next_part, next_file) in itertools.pairwise(parts):
        if run != next_run:
            raise InputError(f"{file} and {next_file} are of different runs; name one run's files")
        if part == next_part:
            raise InputError(f"{file} and {next_file} are the same part of a run; name only one")


class _Preamble(msgspec.Struct):
    """All that the first record of every format, past or future, is sure to have."""

    type: Literal["header"]
    format: int


def _header(path: Path) -> Header:
    try:
        first = next(itertools.chain.from_iterable(read_messages(path)), b"")
        version = msgspec.json.decode(first, type=_Preamble).format
        if version <= FORMAT_VERSION:
            return msgspec.json.decode(first, type=Header)
    except Damage as damage:
        raise Damage(f"no record can be read, as {damage}") from None
    except _MALFORMED:
        raise Damage("an MCAP file, but it does not begin as a guardband log does") from None
    raise InputError(
        f"{path}: this guardband reads log format {FORMAT_VERSION}, got {version}; "
        "a newer format needs a newer guardband"
    )


def _decoded(path: Path) -> Iterator[list[Record]]:
    for messages in read_messages(path):
        batch: list[Record] = []
        try:
            batch.extend(map(decode, messages))
        except _MALFORMED as error:
            yield batch
            raise Damage(f"it holds a malformed record ({error})") from None
        yield batch
