"""A second process that writes the safe input if the bridge is killed or freezes.

The bridge sends it the scenario on one line, and then a byte many times a second.
"""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

from guardband.scenario import Scenario, scenario_from_dict, scenario_to_dict
from guardband_bridge.assembly import assemble
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports import real_port
from guardband_bridge.workers import left_unsafe, secure_all

_DRIVING, _SAFE = b"!", b"."
_PATIENCE_S = 10.0


class Guardian:
    """The bridge's end. No call but the constructor and `close` waits."""

    def __init__(self, scenario: Scenario) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Out of reach of a signal to the bridge's process group, such as Ctrl-Z.
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._to, self._from = self._process.stdin, self._process.stdout
        self._scenario = json.dumps(scenario_to_dict(scenario)).encode() + b"\n"
        os.set_blocking(self._to.fileno(), False)

    @property
    def ready(self) -> bool:
        return bool(select.select([self._from], [], [], 0)[0])

    def beat(self, driving: bool) -> bool:
        """Whether the guardian is still there."""
        try:
            if self._scenario:
                with suppress(BlockingIOError):
                    self._scenario = self._scenario[os.write(self._to.fileno(), self._scenario) :]
            else:
                os.write(self._to.fileno(), _DRIVING if driving else _SAFE)
        except OSError:
            return False
        return True

    def close(self, driving: bool) -> None:
        """If something may still be driven, the guardian stays behind and goes on trying."""
        self.beat(driving)
        self._to.close()
        self._from.close()
        if not driving:
            self._process.kill()
            self._process.wait()


def _guard() -> None:
    # systemd sends its stop and watchdog signals to us as well as to the bridge.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    with suppress(OSError, AttributeError):
        # A bridge that spins at real-time priority would starve us on the CPU that it is pinned to.
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    scenario = scenario_from_dict(json.loads(line))
    assemble(scenario, real_port, Interlock())  # imports the drivers before they are needed
    with suppress(OSError):
        os.write(1, _SAFE)
    _watch(scenario, sys.stdin.fileno())


def _watch(scenario: Scenario, pipe: int) -> None:
    driving = False
    while True:
        if not select.select([pipe], [], [], scenario.link.silence_s if driving else None)[0]:
            driving = not _rescue(scenario, "froze", lock=False)
        elif beats := os.read(pipe, 65536):
            driving = beats.endswith(_DRIVING)
        else:
            break
    if driving:
        _rescue(scenario, "died", lock=True)


def _rescue(scenario: Scenario, fate: str, *, lock: bool) -> bool:
    """Whether every device was seen to be safe.

    A frozen bridge still holds the ports' locks; after a dead one, a new bridge may.
    """
    buses = assemble(scenario, partial(real_port, lock=lock), Interlock())
    secure_all(buses, _PATIENCE_S)
    unsafe = left_unsafe(buses)
    outcome = "; ".join(unsafe) or "the safe input is written"
    with suppress(OSError):
        os.write(2, f"guardian: the bridge {fate}; {outcome}\n".encode())
    return not unsafe


if __name__ == "__main__":
    _guard()
