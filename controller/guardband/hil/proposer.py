"""Reckless commands for a safety filter, over the socket that a real proposer would use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from guardband.link.proposals import propose
from guardband.scenario import Scenario
from guardband.verify.proposals import Proposals

# The commands are those of `verify`'s runs of this length, one run after another.
_STRETCH = 500


@contextmanager
def proposing(scenario: Scenario, endpoint: str, seed: int) -> Iterator[None]:
    def commands(proposals: Proposals, stretch: int = 0) -> Iterator[list[float]]:
        while True:
            yield from (proposals.next()[0].tolist() for _ in range(_STRETCH))
            proposals = Proposals(scenario, 1, _STRETCH, (seed, stretch := stretch + 1))

    stop, each = threading.Event(), commands(Proposals(scenario, 1, _STRETCH, (seed, 0)))
    thread = threading.Thread(target=lambda: propose(lambda _: next(each), endpoint, stop=stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
