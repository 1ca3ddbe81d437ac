"""Thermostats, drives and relay boards that speak Modbus."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from guardband.errors import InputError
from guardband_bridge.drivers.base import Safety, StreamDriver, Traffic, Values
from guardband_bridge.drivers.modbus import registers
from guardband_bridge.drivers.modbus.registers import Address, Check, ModbusSettings, Target, Write
from guardband_bridge.drivers.modbus.rtu import RtuUnit
from guardband_bridge.drivers.modbus.tcp import TcpUnit
from guardband_bridge.drivers.modbus.unit import NoSuchAddress, data_bytes, exchange_s
from guardband_bridge.drivers.modbus.wear import Wear
from guardband_bridge.errors import DeviceFault, LineError, Mismatch, Silence
from guardband_bridge.settings import TCP_SCHEMES, Output, Range, Signal
from guardband_bridge.transports.port import Port

_MAX_BLOCK = 100
_SERIAL_UNITS = range(1, 248)


class Modbus(StreamDriver[ModbusSettings]):
    settings_type = ModbusSettings
    schemes = ("", *TCP_SCHEMES)

    def __init__(self, settings: ModbusSettings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        self._addresses = self._locate_all()
        self._check_overlap()
        if port.line.has_baud and settings.unit not in _SERIAL_UNITS:
            raise InputError(f"unit: expected 1 to 247 on a serial line, got {settings.unit}")
        self._unit = (RtuUnit if port.line.has_baud else TcpUnit)(self.port, settings)
        self._blocks = self._plan_reads([*settings.read.values(), *settings.status])
        self._written: dict[str, list[int]] = {}
        self._wear = {
            name: Wear(name, target, safety.safe[name]) for name, target in settings.write.items()
        }
        self.read_backs = {
            name: registers.locate_read_back(target, settings.first_register, f"write.{name}")
            for name, target in settings.write.items()
            if target.read_back is not False
        }
        self._setup_left: list[Write] = []
        self._is_running = False
        # Writes that may or may not have arrived.
        self._in_doubt: set[str] = set()

    @classmethod
    def expand(cls, table: dict[str, Any]) -> dict[str, Any]:
        return registers.with_profile(table)

    @staticmethod
    def output_range(output: Output) -> Range:
        assert isinstance(output, Target)
        return registers.number_range(output)

    @property
    def address(self) -> int:
        return self.settings.unit

    def terminal(self, signal: Signal | Write | Check) -> Address:
        return self._addresses[id(signal)]

    def _locate_all(self) -> dict[int, Address]:
        """By identity, since a table that holds lists cannot be hashed."""
        settings = self.settings
        items: dict[str, Signal | Write | Check] = {}
        items |= {f"read.{name}": source for name, source in settings.read.items()}
        items |= {f"write.{name}": target for name, target in settings.write.items()}
        owners = {"": settings} | {f"write.{name}.": each for name, each in settings.write.items()}
        for prefix, owner in owners.items():
            for key in ("identity", "status", "setup", "start", "stop", "clear"):
                listed = enumerate(getattr(owner, key, []))
                items |= {f"{prefix}{key}[{index}]": item for index, item in listed}
        items |= {
            f"{key}.read_back": item.read_back
            for key, item in items.items()
            if isinstance(item, Write) and isinstance(item.read_back, Check)
        }
        first = settings.first_register
        return {id(item): registers.locate(item, first, key) for key, item in items.items()}

    def _check_overlap(self) -> None:
        starts = {self.terminal(target): name for name, target in self.settings.write.items()}
        for name, target in self.settings.write.items():
            table, first = self.terminal(target)
            for number in range(first + 1, first + registers.width(target)):
                if (part := Address(table, number)) in starts:
                    raise InputError(
                        f"write.{starts[part]}: {part} is part of {name}'s {target.type}"
                    )

    def _plan_reads(self, items: Iterable[Signal | Check]) -> list[tuple[Address, int]]:
        """Neighbours share a request."""
        blocks: list[tuple[Address, int]] = []
        for address, width in sorted(
            (self.terminal(each), registers.width(each)) for each in items
        ):
            if blocks and blocks[-1][0].table == address.table:
                first, count = blocks[-1]
                start = address.number - first.number
                if start <= count + self.settings.max_gap and start + width <= _MAX_BLOCK:
                    blocks[-1] = (first, max(count, start + width))
                    continue
            blocks.append((address, width))
        return blocks

    def notes(self) -> list[str]:
        return [note for wear in self._wear.values() for note in wear.notes()]

    def inspect(self) -> list[str]:
        lines = []
        for name, address in self.read_backs.items():
            target = self.settings.write[name]
            if (held := self._read_back(name)) is None:
                lines.append(f"write.{name}: {address} cannot be read; is the number right?")
            else:
                value = target.value(registers.from_words(held, target))
                lines.append(f"write.{name}: the device now holds {value:g}")
        return lines

    def traffic(self) -> Traffic:
        settings = self.settings
        reads = [13 + data_bytes(address.table, count) for address, count in self._blocks]
        writes = [
            16 if size == 1 else 17 + 2 * size
            for size in map(registers.width, settings.write.values())
        ]
        stops = writes + [16] * len(settings.stop)
        read_s, write_s, stop_s = (
            sum(exchange_s(settings, size) for size in sizes) for sizes in (reads, writes, stops)
        )
        return Traffic(read_s, write_s, stop_s)

    def identify(self) -> str:
        settings = self.settings
        self._unit.was_silent = True
        self._in_doubt = set(settings.write)
        for check in settings.identity:
            word = self._unit.read(self.terminal(check), 1)[0]
            if problem := self._failed(check, word):
                raise LineError(problem)
        self._probe()
        return f"Modbus unit {settings.unit}" + (f" as {settings.profile}" * bool(settings.profile))

    def _probe(self) -> None:
        """Any read shows that the unit is there, and whether the adapter echoes."""
        if self._blocks:
            self._unit.read(*self._blocks[0])
        elif self.read_backs:
            self._read_back(next(iter(self.read_backs)))

    def read(self) -> Values:
        words: dict[tuple[str, int], int] = {}
        for address, count in self._blocks:
            for index, word in enumerate(self._unit.read(address, count), address.number):
                words[address.table, index] = word
        for check in self.settings.status:
            if problem := self._failed(check, words[self.terminal(check)]):
                raise DeviceFault(problem)
        values = {}
        for name, source in self.settings.read.items():
            table, first = address = self.terminal(source)
            held = [words[table, first + index] for index in range(registers.width(source))]
            values[name] = registers.from_words(held, source)
            if registers.is_sentinel(values[name], source):
                bits = " ".join(f"{word:#06x}" for word in held)
                raise DeviceFault(f"sensor fault: {name}, in {address}, reads {bits}")
        return values

    def _failed(self, check: Check, word: int) -> str | None:
        if word & check.mask == check.value:
            return None
        return f"{check.means}: {self.terminal(check)} reads {word} ({word:#06x})"

    def start(self) -> None:
        self._set_up()
        for fixed in self.settings.all_starts:
            self._write_fixed(fixed)
        self._is_running = True
        for wear in self._wear.values():
            wear.resume()

    def recover(self) -> None:
        if self._unit.was_silent:
            self.verify()
        self._set_up()

    def write(self, values: Values) -> Values:
        targets = self.settings.write
        for name, value in values.items():
            self._put(name, self._wear[name].choose(value, self.port.now()))
        return {name: registers.from_words(self._written[name], targets[name]) for name in values}

    def stop(self) -> None:
        self._is_running, was_silent = False, self._unit.was_silent
        steps: list[Callable[[], None]] = [partial(self._set_up, stored=False)]
        for name, value in self.safety.safe.items():
            if not self.settings.write[name].eeprom:
                self._in_doubt.add(name)
            steps.append(partial(self._put, name, value))
        steps += [partial(self._write_fixed, fixed) for fixed in self.settings.stop]
        # Each is tried whatever became of those before it: any one may be what stops the plant.
        errors: list[LineError | DeviceFault] = []
        for step in steps:
            try:
                step()
            except (LineError, DeviceFault) as error:
                errors.append(error)
        if errors:
            if was_silent and self.port.echoes:
                self._probe()  # if the echo has ended, each confirmation is being taken for one
            raise next((error for error in errors if isinstance(error, Silence)), errors[0])
        self._set_up()  # what is stored needs a read, and that may have to wait

    def verify(self) -> None:
        if self.settings.write:
            self._verify_mode()
        for name, written in self._written.items():
            target = self.settings.write[name]
            if name in self._in_doubt or (held := self._read_back(name)) is None:
                continue
            found, meant = (registers.from_words(words, target) for words in (held, written))
            # A device may keep a float in other units, and round it on the way back.
            if held != written and not (registers.is_float(target) and abs(found - meant) < 0.01):
                self._unit.was_silent = True
                self._in_doubt.add(name)
                found, meant = target.value(found), target.value(meant)
                raise Mismatch(f"{name} is {found:g}, not the {meant:g} last written")

    def _verify_mode(self) -> None:
        settings, read = self.settings, cache(lambda address: self._unit.read(address, 1)[0])
        modes = settings.all_starts if self._is_running else settings.stop
        for fixed in [*settings.all_setups, *modes]:
            problem, address = None, self.terminal(fixed)
            if isinstance(check := fixed.read_back, Check):
                problem = self._failed(check, read(self.terminal(check)))
            elif fixed.read_back and read(address) != fixed.value:
                problem = f"{address} is {read(address)}, not the {fixed.value} last written"
            if problem:
                self._unit.was_silent = True
                raise Mismatch(problem)

    def _read_back(self, name: str) -> list[int] | None:
        """None for a register that can only be written, whose refusal shows the unit is there."""
        target = self.settings.write[name]
        if name not in self.read_backs:
            return None
        try:
            return self._unit.read(self.read_backs[name], registers.width(target))
        except NoSuchAddress:
            if target.read_back is not True:
                raise
            return None

    def clear(self) -> None:
        for fixed in self.settings.clear:
            self._write_fixed(fixed)

    @property
    def clear_wait_s(self) -> float:
        return self.settings.clear_wait_s

    def _set_up(self, *, stored: bool = True) -> None:
        """A restart forgets such things as RAM mode, so repeat them after any silence."""
        if self._unit.was_silent:
            self._setup_left = self.settings.all_setups
            self._unit.was_silent = False
        for fixed in list(self._setup_left):
            if stored or not fixed.stored:
                self._write_fixed(fixed)
                self._setup_left.remove(fixed)

    def _write_fixed(self, fixed: Write) -> None:
        address = self.terminal(fixed)
        if not fixed.stored or self._unit.read(address, 1) != [fixed.value]:
            self._unit.write(address, [fixed.value])

    def _put(self, name: str, value: float) -> None:
        """Write on change."""
        target = self.settings.write[name]
        words = registers.to_words(value, target)
        if name in self._in_doubt or words != self._written.get(name):
            self._in_doubt.add(name)
            self._unit.write(self.terminal(target), words)
            self._in_doubt.remove(name)
            self._written[name] = words
            self._wear[name].wrote(value, self.port.now())
