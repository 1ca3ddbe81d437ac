"""What the bridge asks of a driver."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from guardband.errors import InputError
from guardband.scenario.table import unknown
from guardband_bridge.settings import Output, Range, Settings, Signal
from guardband_bridge.transports.port import Port
from guardband_bridge.transports.stream import Stream

S = TypeVar("S", bound=Settings)
# By the scenario's names, in the device's own units.
Values = Mapping[str, float]


@dataclass(frozen=True)
class Safety:
    """What a driver needs to set up the device's own protection, in the device's units."""

    safe: Values
    # The least and the most of each output, and of each reading before it trips.
    limits: Mapping[str, tuple[float, float]]
    trips: Mapping[str, tuple[float, float]]
    watchdog_s: float


@dataclass(frozen=True)
class Traffic:
    """The least time on the line, in seconds, of one `read`, one `write` and one `stop`."""

    read_s: float
    write_s: float
    stop_s: float
    # Why, if it is not the baud rate that sets these.
    cause: str | None = None


class Driver(ABC, Generic[S]):
    """One device's protocol. Methods raise a DeviceError, and wait no longer than a time-out.

    The constructor touches no port, and raises InputError naming a key of the device's table.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    # The kinds of address that it takes. The empty one is a serial port.
    schemes: ClassVar[tuple[str, ...]] = ("",)
    # Whether the device switches itself off when the host dies. If not, it gets a guardian.
    has_watchdog: ClassVar[bool] = False

    def __init__(self, settings: S, port: Port, safety: Safety) -> None:
        self.settings, self.port, self.safety = settings, port, safety
        # What the device is doing on its own, which arming must wait for.
        self.busy: str | None = None
        # When the values of the last `read` were measured, if not when they were asked for.
        self.measured_at: float | None = None
        self.why_silent = "no reply"

    @classmethod
    def expand(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Fill in a device's table before it is checked."""
        return table

    @classmethod
    def split(cls, settings: Settings) -> "list[tuple[type[Driver[Any]], Settings]]":
        """The devices that one table stands for."""
        return [(cls, settings)]

    @staticmethod
    @abstractmethod
    def output_range(output: Output) -> Range: ...

    @property
    def address(self) -> int | None:
        """What tells this device from others on its port. None needs the port to itself."""
        return None

    @property
    def name(self) -> str:
        return self.settings.driver + ("" if self.address is None else f" unit {self.address}")

    def terminal(self, signal: Signal) -> Hashable:
        """What a signal is wired to on the device."""
        return signal.channel

    def notes(self) -> list[str]:
        """What the user should know about these settings."""
        return []

    def inspect(self) -> list[str]:
        """What the device can say of its outputs, for `--check`. Changes nothing on it."""
        return []

    @abstractmethod
    def traffic(self) -> Traffic: ...

    @property
    def longest_write_s(self) -> float:
        """How long after it leaves a write may yet reach the device."""
        settings = self.settings
        wait_s = settings.lost_after_s if self.port.line.scheme else settings.timeout_s
        return self.traffic().write_s + wait_s

    @abstractmethod
    def identify(self) -> str:
        """Name the device, or raise if it is something else. Changes nothing on it."""

    def vet(self) -> None:
        """Raise Unsuitable if the device's own settings would defeat a command. Changes nothing."""

    @abstractmethod
    def read(self) -> Values:
        """Every reading. Changes nothing on the device, and feeds no watchdog."""

    def start(self) -> None:
        """Make a stopped device ready to be driven."""

    def recover(self) -> None:
        """Called before each write, for any slow repair that an earlier error calls for."""

    @abstractmethod
    def write(self, values: Values) -> Values:
        """Drive every output, and give what is now in force. Repeated while it is to last."""

    @abstractmethod
    def stop(self) -> None:
        """Write the safe input, whatever state the line and the device are in."""

    @abstractmethod
    def verify(self) -> None:
        """Raise Mismatch unless the device is as the last `write` or `stop` left it."""

    def clear(self) -> None:
        """Reset the faults that the device has latched."""

    @property
    def clear_wait_s(self) -> float:
        """How long the device must be left alone after `clear`."""
        return 0.0

    def require_channels(self, reads: Collection[str], writes: Collection[str]) -> None:
        for side, signals, known in (
            ("read", self.settings.read, reads),
            ("write", self.settings.write, writes),
        ):
            for name, signal in signals.items():
                if signal.channel not in known:
                    raise unknown(f"{side}.{name}", "channel", signal.channel, known)

    def require_off_is_safe(self, names: Collection[str]) -> None:
        for name in names:
            if abs(self.safety.safe[name]) > 1e-9:
                off = self.settings.write[name].value(0)
                raise InputError(
                    f"write.{name}: this device stops by switching off, "
                    f"so input.{name}.safe must be {off:g}"
                )


class StreamDriver(Driver[S]):
    """A driver that turns calls into bytes."""

    port: Stream
    _lost_step_at: float | None = None

    def deadline(self, byte_count: int) -> float:
        """When to give up on an exchange of this many bytes that starts now."""
        return self.port.now() + byte_count * self.port.line.byte_s + self.settings.timeout_s

    @contextmanager
    def finding_step(self) -> Iterator[None]:
        """Round a request whose reply cannot be mistaken, except for that of an earlier try."""
        first_try_at = self._lost_step_at
        if first_try_at is None:
            self._lost_step_at = self.port.now()
        yield
        if first_try_at is not None:
            self.port.outwait(first_try_at)
        self._lost_step_at = None


def quoted(reply: bytes) -> str:
    """A device's words, fit for a terminal."""
    return repr(reply[:60])[1:]
