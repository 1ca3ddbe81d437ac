"""What a bus needs of the way to its devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from time import monotonic, sleep

from guardband_bridge.errors import Interrupted
from guardband_bridge.settings import Line

HURRY_CHECK_S = 0.02


class Port(ABC):
    """Time comes from the port too, so that an emulated one can run faster than the clock."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.is_open = False
        self.hurry: Callable[[], bool] = lambda: False

    def now(self) -> float:
        return monotonic()

    def pause(self, seconds: float) -> None:
        sleep(seconds)

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def require_alive(self) -> None:  # noqa: B027
        """Raise HalfOpen if requests have gone unanswered for too long."""

    def _give_way(self) -> None:
        """Whatever is in hand is dropped for the safe input, even after we have been frozen."""
        if self.hurry():
            raise Interrupted

    def _short_waits(self, deadline: float) -> Iterator[float]:
        """Time-outs that last until the deadline, giving way between them."""
        while True:
            yield max(0.0, min(left_s := deadline - self.now(), HURRY_CHECK_S))
            if left_s <= HURRY_CHECK_S:
                return
            self._give_way()
