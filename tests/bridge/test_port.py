import os
import termios
import time

import pytest

from guardband_bridge.errors import Interrupted, PortBusy, PortLost, Silence
from guardband_bridge.settings import Line
from guardband_bridge.transports.serial_port import SerialPort


@pytest.fixture
def pty():
    """An open port with even parity, which a pseudo-terminal can refuse, and its far end."""
    master, slave = os.openpty()
    port = SerialPort(Line(os.ttyname(slave), 9600, "E"))
    port.open()
    os.close(slave)
    with os.fdopen(master, "r+b", buffering=0) as far:
        yield port, far
    port.close()


def test_it_opens_again_and_again_with_parity_and_without_modem_lines(pty):
    port, far = pty
    port.close()
    port.open()
    far.write(b"ab\ncd")
    assert port.take_until(b"\n", port.now() + 5) == b"ab"
    with pytest.raises(Silence, match="cut short"):
        port.take(3, port.now() + 0.01)


def test_an_unplug_is_one_error_however_pyserial_reports_it(pty, monkeypatch):
    port, far = pty
    far.close()
    for action in (port.discard, lambda: port.send(b"x")):
        with pytest.raises(PortLost, match="unplugged"):
            action()

    def fail(_):
        raise termios.error(5, "Input/output error")

    monkeypatch.setattr(port._serial, "read", fail)
    with pytest.raises(PortLost, match="unplugged"):
        port.discard()


def test_a_write_to_a_stuck_port_gives_up_without_spinning(pty):
    port, _ = pty
    termios.tcflow(port.fileno(), termios.TCOOFF)
    cpu_s = time.thread_time()
    with pytest.raises(PortLost, match="takes no data"):
        port.send(b"x" * 100)
    assert time.thread_time() - cpu_s < 0.05


def test_nothing_is_sent_once_the_safe_input_is_wanted(pty):
    port, far = pty
    port.hurry = lambda: True
    with pytest.raises(Interrupted):
        port.send(b"old")
    port.hurry = lambda: False
    port.send(b"new")
    assert far.read(3) == b"new"


def test_a_second_user_is_refused_but_the_lock_is_only_advisory(pty):
    port, far = pty
    with pytest.raises(PortBusy):
        SerialPort(port.line).open()
    unlocked = SerialPort(port.line, lock=False)
    unlocked.open()
    unlocked.send(b"x")
    assert far.read(1) == b"x"
    unlocked.close()


def test_what_is_no_port_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep")
    for path, message in (
        (notes, "not usable as a serial port"),
        (tmp_path / "tty", "no such port"),
    ):
        with pytest.raises(PortLost, match=message):
            SerialPort(Line(str(path), 9600)).open()
    assert notes.read_text() == "keep"
