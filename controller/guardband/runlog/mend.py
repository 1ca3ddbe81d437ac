"""Giving a cut log the index and footer that other MCAP tools need."""

import itertools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mcap.reader import NonSeekingReader
from mcap.writer import Writer

from guardband import __version__
from guardband.errors import InputError
from guardband.runlog import disk, naming
from guardband.runlog.container import Damage, read_messages


@dataclass(frozen=True)
class Mended:
    """`original` is where the file now lies as it was, or None if it needed no mending."""

    file: Path
    records: int
    original: Path | None = None


def mend(path: Path) -> Mended:
    """Keep the records before the damage. No `end` is added, so the log still reads as cut."""
    if disk.is_open(path):
        raise InputError(f"{path}: it is still being written; stop its daemon first")
    records = 0
    try:
        for messages in read_messages(path):
            records += len(messages)
    except Damage as damage:
        if not records:
            raise InputError(f"{path}: no record can be read, as {damage}") from None
    else:
        return Mended(path, records)
    draft, original = naming.aside(path, "new"), naming.aside(path, "cut")
    try:
        with path.open("rb") as source, draft.open("xb") as target:
            shutil.copymode(path, draft)
            _copy(source, target, records)
            target.flush()
            os.fsync(target.fileno())
        path.rename(original)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    disk.sync_folder(path.parent)
    return Mended(path, records, original)


def _copy(source: IO[bytes], target: IO[bytes], records: int) -> None:
    """The library reads only as far as it is asked to, and so never meets the damage."""
    writer, channels = Writer(target), dict[int, int]()
    writer.start(library=f"guardband {__version__}")
    messages = NonSeekingReader(source).iter_messages(log_time_order=False)
    for schema, channel, message in itertools.islice(messages, records):
        if channel.id not in channels:
            kind = (
                writer.register_schema(schema.name, schema.encoding, schema.data) if schema else 0
            )
            channels[channel.id] = writer.register_channel(
                channel.topic, channel.message_encoding, kind
            )
        writer.add_message(
            channels[channel.id],
            message.log_time,
            message.data,
            message.publish_time,
            message.sequence,
        )
    writer.finish()  # type: ignore[no-untyped-call]
