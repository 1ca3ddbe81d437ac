"""A Modbus unit with the registers that a scenario names."""

import math
import struct
from collections import Counter

from guardband_bridge.drivers.modbus import registers
from guardband_bridge.drivers.modbus.driver import Modbus as ModbusDriver
from guardband_bridge.drivers.modbus.registers import BIT_TABLES, Address, Check, Source
from guardband_bridge.drivers.modbus.rtu import with_crc
from guardband_bridge.drivers.modbus.tcp import HEADER, with_header
from guardband_bridge.drivers.modbus.unit import data_bytes, unpack_bits
from guardband_bridge.emulators.base import Emulator
from guardband_bridge.emulators.rig import Wiring

ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE = 1, 2, 3, 4
_READS = {1: "coil", 2: "discrete_input", 3: "register", 4: "input_register"}
# Longer than the standard's 3.5 characters, as a pseudo-terminal keeps no time.
_FRAME_GAP_S = 0.05


class Refused(Exception):
    """Answered with a Modbus exception, whose code is the argument."""


def holding(number: int) -> Address:
    return Address("register", number)


class Modbus(Emulator):
    """It has no watchdog. It runs once its start writes have come, until its stop writes do."""

    turnaround_s = 0.004

    def __init__(self, wiring: Wiring, driver: ModbusDriver) -> None:
        super().__init__(wiring)
        self._driver, settings = driver, driver.settings
        self._starts = {(driver.terminal(each), each.value) for each in settings.all_starts}
        self._stops = {(driver.terminal(each), each.value) for each in settings.stop}
        fixed = [*settings.all_starts, *settings.all_setups, *settings.stop, *settings.clear]
        self.eeprom = dict.fromkeys(map(driver.terminal, fixed), 0)
        for check in (*settings.identity, *settings.status):
            self.eeprom[driver.terminal(check)] = check.value
        for source in settings.read.values():
            self.eeprom |= dict.fromkeys(
                self._span(driver.terminal(source), registers.width(source)), 0
            )
        for name, target in settings.write.items():
            words = registers.to_words(driver.safety.safe[name], target)
            self.eeprom |= zip(self._span(driver.terminal(target), len(words)), words, strict=True)
        # Where a plain unit shows the mode that a fixed write selects.
        self._shown = {
            (driver.terminal(each), each.value): (driver.terminal(each.read_back), each.read_back)
            for each in fixed
            if isinstance(each.read_back, Check)
        }
        self.eeprom = {address: 0 for address, _ in self._shown.values()} | self.eeprom
        self.writes: Counter[Address] = Counter()

    def reset(self, now: float) -> None:
        self._received, self._heard_at = b"", now
        self.memory = dict(self.eeprom)
        self.running = not self._starts
        self._output()

    def receive(self, data: bytes, now: float) -> bytes:
        gap_s = now - self._heard_at - len(data) * self._driver.port.line.byte_s
        self._received = (self._received if gap_s < _FRAME_GAP_S else b"") + data
        self._heard_at = now
        return self._serve_rtu(now) if self._driver.port.line.has_baud else self._serve_tcp(now)

    def _serve_tcp(self, now: float) -> bytes:
        sent = b""
        while len(self._received) >= HEADER.size:
            transaction, _, length = HEADER.unpack_from(self._received)
            if len(self._received) < (end := HEADER.size + length):
                break
            frame, self._received = self._received[HEADER.size : end], self._received[end:]
            # With room for a CRC, a whole request is as long as one on a serial line.
            if _request_size(frame + bytes(2)) == length + 2 and frame[0] == self._driver.address:
                sent += with_header(transaction, frame[:1] + self._answer(frame[1], frame[2:], now))
        return sent

    def _serve_rtu(self, now: float) -> bytes:
        sent = b""
        while size := _request_size(self._received):
            frame, self._received = self._received[:size], self._received[size:]
            if frame != with_crc(frame[:-2]):
                self._received = b""
            elif frame[0] == self._driver.settings.unit:
                sent += with_crc(frame[:1] + self._answer(frame[1], frame[2:-2], now))
        return sent

    def _answer(self, function: int, data: bytes, now: float) -> bytes:
        try:
            if function in _READS:
                return bytes([function]) + self._read(_READS[function], *struct.unpack(">HH", data))
            self._write(*_written(function, data))
            return bytes([function]) + data[:4]
        except Refused as refusal:
            return bytes([function | 0x80, refusal.args[0]])
        finally:
            self.addressed(now)
            self._output()

    def _read(self, table: str, first: int, count: int) -> bytes:
        if not 1 <= count <= (2000 if table in BIT_TABLES else 125):
            raise Refused(ILLEGAL_VALUE)
        span = self._span(Address(table, first), count)
        if span[0] not in self.memory or span[-1] not in self.memory:
            raise Refused(ILLEGAL_ADDRESS)
        self.measure()
        words = [self.memory.get(address, 0) for address in span]
        if table in BIT_TABLES:
            bits = sum(bool(word) << index for index, word in enumerate(words))
            data = bits.to_bytes(data_bytes(table, count), "little")
        else:
            data = struct.pack(f">{count}H", *words)
        return bytes([len(data)]) + data

    def _write(self, first: Address, words: list[int]) -> None:
        span = self._span(first, len(words))
        if any(address not in self.memory for address in span):
            raise Refused(ILLEGAL_ADDRESS)
        for address, word in zip(span, words, strict=True):
            self.store(address, word)
        self.writes[first] += 1

    def store(self, address: Address, word: int) -> None:
        self.memory[address] = word
        if shown := self._shown.get((address, word)):
            where, check = shown
            self.memory[where] = self.memory[where] & ~check.mask | check.value
        if (address, word) in self._starts or (address, word) in self._stops:
            self.running = (address, word) in self._starts or not self._starts

    def addressed(self, now: float) -> None:
        """Called for every sound request to this unit."""

    def measure(self) -> None:
        broken = self.wiring.sensor_broken
        for check in self._driver.settings.status:
            self.memory[self._driver.terminal(check)] = check.value ^ (check.mask * broken)
        for source in self._driver.settings.read.values():
            address, numbers = self._driver.terminal(source), registers.number_range(source)
            number = min(max(self.wiring.sense(address), numbers.low), numbers.high)
            if broken and not self._driver.settings.status:
                number = _sentinel(source, number)
            words = registers.to_words(number, source)
            self.memory |= zip(self._span(address, len(words)), words, strict=True)

    def _output(self) -> None:
        for name, target in self._driver.settings.write.items():
            address = self._driver.terminal(target)
            words = [self.memory[each] for each in self._span(address, registers.width(target))]
            if shown := self._driver.read_backs.get(name):
                self.memory |= zip(self._span(shown, len(words)), words, strict=True)
            number = registers.from_words(words, target)
            self.wiring.drive(address, number if self.running and math.isfinite(number) else None)

    @staticmethod
    def _span(first: Address, count: int) -> list[Address]:
        return [Address(first.table, first.number + index) for index in range(count)]


def _sentinel(source: Source, otherwise: float) -> float:
    if registers.is_float(source):
        return math.nan
    if registers.is_bit(source) or not (values := registers.fault_values(source)):
        return otherwise
    numbers = registers.number_range(source)
    return (values[0] - numbers.low) % (numbers.high - numbers.low + 1) + numbers.low


def _request_size(data: bytes) -> int:
    """0 until a whole request is there. One of an unknown function is taken to be all there is."""
    if len(data) < 4:
        return 0
    if data[1] in (15, 16):
        size = 9 + (data[6] if len(data) > 6 else 0)
    else:
        size = 8 if 1 <= data[1] <= 6 else len(data)
    return size if size <= len(data) else 0


def _written(function: int, data: bytes) -> tuple[Address, list[int]]:
    if function not in (5, 6, 15, 16):
        raise Refused(ILLEGAL_FUNCTION)
    first, number = struct.unpack_from(">HH", data)
    body = data[5:]
    if function == 6:
        return holding(first), [number]
    if function == 5 and number in (0, 0xFF00):
        return Address("coil", first), [int(number > 0)]
    if function == 15 and 0 < len(body) == (number + 7) // 8:
        return Address("coil", first), unpack_bits(body, number)
    if function == 16 and 0 < len(body) == 2 * number:
        return holding(first), list(struct.unpack(f">{number}H", body))
    raise Refused(ILLEGAL_VALUE)
