"""The frames of our own firmware. deploy/firmware/protocol.h is the other half."""

import struct
from binascii import crc_hqx
from enum import IntEnum, IntFlag
from typing import NamedTuple

from cobs import cobs

VERSION = 1
END = b"\0"
MAX_FRAME = 64
ANALOG_CHANNELS = 4
# An analogue reading is the sum of four conversions of ten bits.
OVERSAMPLING = 4
ANALOG_TOP = 1023 * OVERSAMPLING
PWM_TOP = 1000
MAX_LIFETIME_MS = 5000

_REPLY = 0x80
_COMMAND_LAYOUT = struct.Struct("<BBHHIH2hB8H")
_REPLY_LAYOUT = struct.Struct("<BBHHIBB4Hi2hB")


class Action(IntEnum):
    READ = 1
    ARM = 2
    DRIVE = 3
    STOP = 4
    CLEAR = 5


class Fault(IntFlag):
    EXPIRED = 1
    SENSOR_TRIP = 2
    RESET_WHILE_ARMED = 4


class Command(NamedTuple):
    """It lives for `lifetime_ms` from `clock_ms`, the board's own time in its last reply."""

    action: int
    sequence: int
    boot: int = 0
    clock_ms: int = 0
    lifetime_ms: int = 0
    pwm: tuple[int, ...] = (0, 0)
    relays: int = 0
    # The least and the most for each analogue channel in turn.
    trips: tuple[int, ...] = (0, ANALOG_TOP) * ANALOG_CHANNELS


class Reply(NamedTuple):
    sequence: int
    boot: int
    clock_ms: int
    armed: int
    faults: int
    analog: tuple[int, ...]
    encoder: int
    pwm: tuple[int, ...]
    relays: int


def encode_command(command: Command) -> bytes:
    *head, pwm, relays, trips = command
    return _frame(_COMMAND_LAYOUT.pack(VERSION, *head, *pwm, relays, *trips))


def decode_command(frame: bytes) -> Command | None:
    if (fields := _fields(frame, _COMMAND_LAYOUT)) is None:
        return None
    action, sequence, boot, clock_ms, lifetime_ms = fields[:5]
    return Command(
        action, sequence, boot, clock_ms, lifetime_ms, fields[5:7], fields[7], fields[8:]
    )


def encode_reply(reply: Reply) -> bytes:
    *head, analog, encoder, pwm, relays = reply
    return _frame(_REPLY_LAYOUT.pack(VERSION, _REPLY, *head, *analog, encoder, *pwm, relays))


def decode_reply(frame: bytes) -> Reply | None:
    if (fields := _fields(frame, _REPLY_LAYOUT)) is None or fields[0] != _REPLY:
        return None
    sequence, boot, clock_ms, armed, faults = fields[1:6]
    analog, encoder, pwm, relays = fields[6:10], fields[10], fields[11:13], fields[13]
    return Reply(sequence, boot, clock_ms, armed, faults, analog, encoder, pwm, relays)


def _frame(payload: bytes) -> bytes:
    # The first zero ends whatever half a frame the other side holds.
    stuffed: bytes = cobs.encode(payload + crc_hqx(payload, 0xFFFF).to_bytes(2, "big"))
    return END + stuffed + END


def _fields(frame: bytes, layout: struct.Struct) -> tuple[int, ...] | None:
    """What follows the version in a sound frame."""
    try:
        data = cobs.decode(frame)
    except cobs.DecodeError:
        return None
    if len(data) != layout.size + 2 or crc_hqx(data, 0xFFFF) != 0 or data[0] != VERSION:
        return None
    return layout.unpack_from(data)[1:]
