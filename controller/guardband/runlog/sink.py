"""The disk side of a log: MCAP files, rotation and retention. It may block for any time."""

import contextlib
import errno
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO, FileIO
from pathlib import Path
from typing import IO, TypeVar, cast, get_args

import msgspec
from mcap.writer import Writer

from guardband import __version__
from guardband.errors import InputError
from guardband.runlog import disk, naming
from guardband.runlog.records import End, Entry, Header, Record, encode, json_schema

T = TypeVar("T")

RETRY_S = 0.1
SYNC_S = 2.0
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Rotation:
    """When to begin a new file, and which old ones to delete: by default, none."""

    every_s: float = 3600.0
    max_mb: float = 2000.0
    keep_files: int | None = None
    keep_mb: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise InputError(f"log rotation: expected {name} above 0, got {value}")


class Abandoned(Exception):
    """The run is over and the disk still refuses."""


class _Spool(BytesIO):
    """Collects what the MCAP writer emits, which therefore never meets a disk error."""

    taken = 0

    def tell(self) -> int:
        return self.taken + super().tell()

    def take(self) -> bytes:
        data = self.getvalue()
        self.taken += len(data)
        self.seek(0)
        self.truncate()
        return data


class Sink:
    """A write that fails is tried again where it stopped, so a full disk leaves no hole."""

    def __init__(
        self, given: str | Path | None, name: str, header: Header, rotation: Rotation
    ) -> None:
        self.error: str | None = None
        self.abandoned = False
        self.stored = 0
        self._header, self._rotation, self._name = header, rotation, name
        self._file: FileIO | None = None
        self._unflushed, self._sync_at = 0, math.inf
        path = None if given is None else Path(given)
        self._dated = path is None or path.is_dir() or str(given).endswith(("/", "/."))
        try:
            self.path = self._choose_path(path)
            self._file = self._create()
        except FileExistsError as error:
            raise InputError(
                f"{error.filename}: already exists, and a log is never overwritten; "
                "choose another name, or name a folder"
            ) from None
        except OSError as error:
            # A full disk must not keep a restarted daemon from its plant.
            if error.errno not in _DISK_FULL or not hasattr(self, "path"):
                raise InputError(f"{error.filename}: {error.strerror}") from None
        self._begin_stream()

    @property
    def full(self) -> bool:
        """The current file is large or old enough to be followed by another."""
        return (
            self._spool.taken >= self._rotation.max_mb * 1e6
            or time.monotonic() - self._begun >= self._rotation.every_s
        )

    def open(self) -> None:
        """Put the header on disk, and make room by the retention rules."""
        self._delete_old()
        self._file = self._file or self._insist(self._create)
        self._add_own(self._header)
        self.flush()
        self._sync()
        disk.sync_folder(self.path.parent)

    def add(self, kind: type[Entry], time_s: float, data: bytes) -> None:
        self._add(kind, time_s, data)
        self._unflushed += 1
        # Damage costs a whole chunk, so a chunk stays a small share of even a short, fast run.
        if self._unflushed >= min(max(10, self._sequence // 16), 2000):
            self.flush()

    def flush(self) -> None:
        self._mcap.flush()  # type: ignore[no-untyped-call]
        self._drain()
        self.stored += self._unflushed
        self._unflushed = 0
        if time.monotonic() >= self._sync_at:
            self._sync()

    def rotate(self, time_s: float) -> None:
        self.close(End(time_s, "rotated", continued=True))
        self._header = msgspec.structs.replace(
            self._header, time_s=time_s, part=self._header.part + 1
        )
        self._begin_stream()
        self.open()

    def close(self, end: End) -> None:
        assert self._file
        self.flush()
        self._add_own(end)
        self._mcap.finish()  # type: ignore[no-untyped-call]
        self._drain()
        self._sync()
        self.release()

    def release(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _sync(self) -> None:
        assert self._file
        self._sync_at = math.inf
        # Not every file system can sync.
        with contextlib.suppress(OSError):
            os.fsync(self._file.fileno())

    def _choose_path(self, path: Path | None) -> Path:
        folder = naming.DEFAULT_FOLDER if path is None else path if self._dated else path.parent
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
        if path is None or self._dated:
            return naming.dated_path(folder, self._name)
        if taken := naming.set_files(path):
            raise FileExistsError(errno.EEXIST, "", str(taken[0]))
        return path

    def _create(self) -> FileIO:
        file = FileIO(naming.part_path(self.path, self._header.part), "x")
        disk.mark_open(file)
        return file

    def _begin_stream(self) -> None:
        self._spool, self._begun, self._sequence = _Spool(), time.monotonic(), 0
        self._mcap = Writer(cast(IO[bytes], self._spool))
        self._mcap.start(library=f"guardband {__version__}")
        self._channels = {kind: self._register(kind) for kind in get_args(Record)}

    def _register(self, kind: type[Entry]) -> int:
        name = kind.__name__
        schema = self._mcap.register_schema(f"guardband.{name}", "jsonschema", json_schema(kind))
        return self._mcap.register_channel(f"/{name.lower()}", "json", schema)

    def _add_own(self, record: Entry) -> None:
        self._add(type(record), record.time_s, encode(record))

    def _add(self, kind: type[Entry], time_s: float, data: bytes) -> None:
        stamp = min(self._header.started_ns + round(time_s * 1e9), 2**64 - 1)
        self._mcap.add_message(self._channels[kind], stamp, data, stamp, self._sequence % 2**32)
        self._sequence += 1

    def _drain(self) -> None:
        file, rest = self._file, memoryview(self._spool.take())
        assert file
        while rest:
            self._sync_at = min(self._sync_at, time.monotonic() + SYNC_S)
            rest = rest[self._insist(os.write, file.fileno(), rest) :]

    def _insist(self, action: Callable[..., T], *arguments: object) -> T:
        while not self.abandoned:
            try:
                result = action(*arguments)
            except OSError as error:
                self.error = f"{naming.part_path(self.path, self._header.part)}: {error.strerror}"
                time.sleep(RETRY_S)
            else:
                self.error = None
                return result
        raise Abandoned

    def _delete_old(self) -> None:
        keep_files, keep_mb = self._rotation.keep_files, self._rotation.keep_mb
        if keep_files is None and keep_mb is None:
            return
        current = naming.part_path(self.path, self._header.part)
        with contextlib.suppress(OSError):
            own = naming.set_files(self.path)
            # This run's files count as the newest, even if the wall clock was set back.
            runs = naming.dated_files(self.path.parent, self._name) if self._dated else []
            closed = [path for path in dict.fromkeys(own[::-1] + runs[::-1]) if path != current]
            size = 0
            for count, path in enumerate(closed, start=2):
                size += path.stat().st_size
                surplus = (keep_files and count > keep_files) or (keep_mb and size > keep_mb * 1e6)
                # An empty file may be one that its writer is about to mark.
                if surplus and path.stat().st_size and not disk.is_open(path):
                    path.unlink()
