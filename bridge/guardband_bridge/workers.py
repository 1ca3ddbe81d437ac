"""A thread for each port, so that no device can hold up the tick or another port."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from guardband_bridge.bus import Bus
from guardband_bridge.safety.interlock import Interlock

# Long enough for an Uno to wake after its port is opened.
PATIENCE_S = 3.0
# Beyond its patience, how long a thread may take over the exchange that it is in.
_GRACE_S = 2.0


@contextmanager
def polling(buses: list[Bus], interlock: Interlock) -> Iterator[None]:
    """However the block ends, every device that was driven is then made safe."""
    done = threading.Event()
    threads = [
        threading.Thread(target=_poll, args=(bus, interlock, interlock.listen(), done), daemon=True)
        for bus in buses
    ]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        done.set()
        interlock.command(None)
        _join(threads, PATIENCE_S)


def secure_all(buses: list[Bus], patience_s: float = 2 * PATIENCE_S) -> None:
    """Make every device safe, whatever it was doing, and close the ports.

    The default patience covers waiting for a guardian that is at the same work.
    """
    for bus in buses:
        for device in bus.devices:
            device.exposed = bool(device.actuators)
    threads = [threading.Thread(target=secure, args=(b, patience_s), daemon=True) for b in buses]
    for thread in threads:
        thread.start()
    _join(threads, patience_s)


def secure(bus: Bus, patience_s: float = PATIENCE_S) -> None:
    port = bus.port
    give_up_at = port.now() + patience_s
    try:
        while bus.exposed and port.now() < give_up_at:
            wake_at = bus.work(poll=False)
            port.pause(max(0.0, wake_at - port.now()) if bus.exposed else 0)
    finally:
        port.close()


def left_unsafe(buses: list[Bus]) -> list[str]:
    return [
        f"NOT SEEN TO BE SAFE: {each.problem or each.label}"
        for bus in buses
        for each in bus.devices
        if each.exposed
    ]


def _poll(bus: Bus, interlock: Interlock, wake: threading.Event, done: threading.Event) -> None:
    try:
        while not done.is_set():
            wake.wait(bus.work() - bus.port.now())
            wake.clear()
    except Exception as error:
        interlock.trip(f"{bus.port.line.port}: the driver failed: {error!r}")
        raise
    finally:
        secure(bus)


def _join(threads: list[threading.Thread], patience_s: float) -> None:
    give_up_at = time.monotonic() + patience_s + _GRACE_S
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0.0, give_up_at - time.monotonic()))
