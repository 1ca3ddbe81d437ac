"""Messages by way of a broker: those of one topic come in, and any may go out."""

from abc import abstractmethod
from dataclasses import dataclass

from guardband.link.mqtt.messages import Message
from guardband_bridge.transports.port import Port


@dataclass(frozen=True)
class Session:
    """What a driver asks of its connection."""

    topic: str | None
    will: Message | None
    lost_after_s: float
    password_file: str | None
    ca_file: str | None


class MessagePort(Port):
    # Whether the will should be sent even if the port is closed in good order.
    leaves_will = False

    def prepare(self, session: Session) -> list[str]:
        """Called once, before `open`. Gives what the user should know."""
        self.session = session
        return []

    @abstractmethod
    def publish(self, message: Message) -> None:
        """Gives way at the last moment, so that a command that has lapsed never leaves."""

    @abstractmethod
    def round_trip(self) -> list[tuple[Message, float]]:
        """Wait until the broker has all that was published, and give what has come.

        Each message comes with the earliest time at which the broker can have had it.
        """
