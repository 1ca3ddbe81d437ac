"""The file in which a daemon keeps what a restart must not forget."""

import os
import threading
import zlib
from pathlib import Path
from typing import Any

import msgspec

from guardband.daemon.overrides import Override
from guardband.errors import InputError
from guardband.link.endpoints import file_name, plant_endpoint
from guardband.runlog import disk, naming
from guardband.scenario import Scenario

FORMAT_VERSION = 1
PATIENCE_S = 3.0
_RETRY_S = 0.5


class Standing(msgspec.Struct, frozen=True):
    """The operator's orders that are still in force. `manual` is None under the law."""

    overrides: tuple[Override, ...] = ()
    disarmed: bool = False
    manual: dict[str, float] | None = None


class LawState(msgspec.Struct, frozen=True):
    """The controller's snapshot, and the sample and Unix time of its last step."""

    snapshot: dict[str, Any]
    hardware: bool
    boot: int
    tick: int
    stepped_at: float


class Kept(msgspec.Struct, frozen=True):
    """All that passes from one run to the next."""

    orders: Standing = Standing()
    law: LawState | None = None


class _Preamble(msgspec.Struct):
    format: int


class _Envelope(_Preamble):
    crc32: int
    state: msgspec.Raw


def default_folder() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.partition(":")[0])
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home) / "guardband"


def state_path(folder: Path, scenario: Scenario, endpoint: str | None, shadow: bool) -> Path:
    """One file for each plant side, as orders are meant for a plant and not for a process."""
    name = file_name(scenario.name)
    if endpoint not in (None, plant_endpoint(scenario, None)):
        name += f".{zlib.crc32(os.fsencode(str(endpoint))):08x}"
    return folder / f"{name}{'.shadow' if shadow else ''}.json"


def read_state(path: Path, *, fresh: bool) -> tuple[Kept, list[str]]:
    """What was kept, and anything to say about the file. Refuses a folder that cannot keep it."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise PermissionError(0, "it cannot be written to")
        if fresh or not path.exists():
            return Kept(), [f"starting afresh, and keeping the state in {path}"]
        return _read(path)
    except OSError as error:
        raise InputError(
            f"cannot keep the state in {error.filename or path.parent}: {error.strerror}; "
            "name another folder with --state, or pass --no-state"
        ) from None


def _read(path: Path) -> tuple[Kept, list[str]]:
    data = path.read_bytes()
    try:
        version = msgspec.json.decode(data, type=_Preamble).format
        if version <= FORMAT_VERSION:
            return _decode(data), [f"taking up the state in {path}; --fresh would start without it"]
    except (ValueError, RecursionError) as error:
        # A copy first, so that there is no moment at which a start would find no file and arm.
        aside, kept = naming.aside(path, "damaged"), Kept(Standing(disarmed=True))
        disk.write_whole(aside, data)
        disk.write_whole(path, _encode(kept))
        return kept, [
            f"warning: the state file is damaged ({error}), and is set aside as {aside}. "
            "The operator's orders in it are lost, so check the set points and limits"
        ]
    raise InputError(
        f"{path}: this guardband reads state format {FORMAT_VERSION}, got {version}; "
        "use a newer guardband, or pass --fresh"
    )


def _encode(kept: Kept) -> bytes:
    state = msgspec.json.encode(kept)
    return msgspec.json.encode(_Envelope(FORMAT_VERSION, zlib.crc32(state), msgspec.Raw(state)))


def _decode(data: bytes) -> Kept:
    envelope = msgspec.json.decode(data, type=_Envelope)
    if zlib.crc32(envelope.state) != envelope.crc32:
        raise ValueError("its checksum does not match")
    return msgspec.json.decode(envelope.state, type=Kept)


class StateWriter:
    """Writes the newest state from a thread, and tries again for as long as the disk refuses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        # The number of the last state that is on the disk.
        self.written = 0
        self._newest = (0, Kept())
        self._wake, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="state", daemon=True)
        self._thread.start()

    def put(self, kept: Kept) -> int:
        """Gives this state's number."""
        self._newest = (self._newest[0] + 1, kept)
        self._wake.set()
        return self._newest[0]

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(PATIENCE_S)

    def _work(self) -> None:
        closing = False
        while not closing:
            self._wake.wait(_RETRY_S if self.error else None)
            self._wake.clear()
            closing, (number, kept) = self._closing, self._newest
            if number > self.written:
                try:
                    disk.write_whole(self.path, _encode(kept))
                except OSError as error:
                    self.error = f"{self.path}: {error.strerror}"
                else:
                    self.written, self.error = number, None
