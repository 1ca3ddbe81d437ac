"""A serial port, through pyserial."""

import errno
import os
import select
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import serial

from guardband_bridge.errors import PortBusy, PortLost
from guardband_bridge.settings import Line
from guardband_bridge.transports.stream import Stream

_WRITE_TIMEOUT_S = 0.2
_OPEN_HINTS = {
    errno.ENOENT: "no such port; is the device plugged in?",
    errno.EACCES: "permission denied; add this user to the dialout group",
}


class SerialPort(Stream):
    def __init__(self, line: Line, *, lock: bool = True) -> None:
        super().__init__(line)
        # Nothing is set once it is open, since each of pyserial's setters reconfigures the port.
        self._serial = serial.Serial(
            baudrate=line.baud,
            stopbits=line.stop_bits,
            timeout=0,
            write_timeout=0,
            exclusive=lock or None,
        )

    def fileno(self) -> int:
        return self._serial.fileno()

    def _connect(self) -> None:
        path = self.line.port
        # A pseudo-terminal has no parity, and can refuse to be told so.
        is_pty = os.path.realpath(path).startswith("/dev/pts/")
        self._serial.parity = serial.PARITY_NONE if is_pty else self.line.parity
        self._serial.port = path
        try:
            self._serial.open()
        except (OSError, termios.error, ValueError) as error:
            if error.args[0] in (errno.EAGAIN, errno.EBUSY):
                raise PortBusy(f"{path}: in use by another program") from None
            hint = _OPEN_HINTS.get(error.args[0], f"not usable as a serial port ({error.args[-1]})")
            raise PortLost(f"{path}: {hint}") from None

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            # Closing waits up to 30 s for bytes that a stuck adapter will never send.
            with suppress(OSError, termios.error):
                if self._serial.out_waiting:
                    self._serial.reset_output_buffer()
            with suppress(OSError):
                self._serial.close()

    def send(self, data: bytes) -> None:
        # pyserial's write spins while the buffer is full, so wait for room here. Its flush can
        # hang, and is never called.
        deadline = self.now() + _WRITE_TIMEOUT_S
        with self._or_lost():
            while data:
                if not select.select([], [self._serial], [], max(0.0, deadline - self.now()))[1]:
                    self._serial.reset_output_buffer()
                    raise PortLost(f"{self.line.port}: the port takes no data")
                self._give_way()
                data = data[self._serial.write(data) :]

    def _receive(self, timeout_s: float) -> bytes:
        with self._or_lost():
            ready = select.select([self._serial], [], [], timeout_s)[0]
            return self._serial.read(4096) if ready else b""

    @contextmanager
    def _or_lost(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error):  # SerialException is an OSError; termios.error is not
            raise PortLost(f"{self.line.port}: unplugged") from None
