"""Making files outlast a power cut, and telling which ones are still being written."""

import fcntl
import os
from contextlib import suppress
from io import FileIO
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """A new name is on the disk only once its folder is. Not every file system can do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_whole(path: Path, data: bytes) -> None:
    """Whenever the power fails, the file is either as it was or as it is to be."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def mark_open(file: FileIO) -> None:
    """The kernel lifts the mark when the file is closed, however its writer ends."""
    # A file system with no locks can still take a log.
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)


def is_open(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
