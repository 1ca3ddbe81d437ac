"""The names of a log's files: run.mcap, then run.000001.mcap, run.000002.mcap and so on."""

import itertools
import re
import time
from pathlib import Path

SUFFIX = ".mcap"
DEFAULT_FOLDER = Path("logs")


def part_path(first: Path, part: int) -> Path:
    return first.with_name(f"{first.stem}.{part:06d}{first.suffix}") if part else first


def set_files(first: Path) -> list[Path]:
    """The files that exist of the set that began with `first`, oldest first."""
    return _matching(first.parent, re.escape(first.stem), first.suffix)


def dated_path(folder: Path, name: str) -> Path:
    """An unused name in the folder, for a run of this scenario that starts now."""
    stem = f"{_slug(name)}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    paths = (folder / f"{stem}{f'-{n}' if n else ''}{SUFFIX}" for n in itertools.count())
    return next(path for path in paths if not set_files(path))


def dated_files(folder: Path, name: str) -> list[Path]:
    """The files of all the runs that `dated_path` named for this scenario, oldest first."""
    return _matching(folder, re.escape(_slug(name)) + r"-\d{8}T\d{6}Z(?:-\d+)?", SUFFIX)


def aside(path: Path, word: str) -> Path:
    """An unused name for a copy of the file, as in run.mcap.cut and then run.mcap.cut-1."""
    names = (f"{path.name}.{word}{f'-{n}' if n else ''}" for n in itertools.count())
    return next(other for other in map(path.with_name, names) if not other.exists())


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:48].strip("_-") or "run"


def _matching(folder: Path, stem: str, suffix: str) -> list[Path]:
    pattern = re.compile(rf"({stem})(?:\.(\d{{6,}}))?{re.escape(suffix)}")
    paths = folder.iterdir() if folder.is_dir() else ()
    found = ((pattern.fullmatch(path.name), path) for path in paths)
    return [path for *_, path in sorted((m[1], int(m[2] or 0), path) for m, path in found if m)]
