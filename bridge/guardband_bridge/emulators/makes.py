"""How the Modbus devices that have a profile differ from a plain unit.

The addresses are written out again, so that a slip in a profile shows.
"""

import math

from guardband_bridge.drivers.modbus.registers import Address
from guardband_bridge.emulators.modbus import DEVICE_FAILURE, Modbus, Refused, holding


class Thermostat(Modbus):
    """Saves each write to EEPROM unless told not to, and goes on regulating if the host dies."""

    boot_s = 1.0
    eeprom_writes = 0

    def save(self, address: Address, word: int) -> None:
        self.eeprom_writes += self.eeprom.get(address) != word
        self.eeprom[address] = word


class Omron(Thermostat):
    """Its manual output overrides a stop, which is the worse of the two things that it may do."""

    _STATUS = holding(0x2407)

    def reset(self, now: float) -> None:
        self.eeprom = dict.fromkeys(map(holding, (0x2103, 0x2407, 0x2600)), 0) | self.eeprom
        self._modes = {"writes": 0, "stopped": 0, "ram": 0, "manual": 0}
        super().reset(now)

    def measure(self) -> None:
        super().measure()
        bits = {"ram": 4, "stopped": 8, "writes": 9, "manual": 10}
        self.memory[self._STATUS] = sum(self._modes[mode] << bit for mode, bit in bits.items())

    def store(self, address: Address, word: int) -> None:
        modes = self._modes
        mode = {0: "writes", 1: "stopped", 4: "ram", 9: "manual"}.get(word >> 8)
        is_command = address == holding(0)
        if not (modes["writes"] or (is_command and mode == "writes")) or (is_command and not mode):
            raise Refused(DEVICE_FAILURE)
        if is_command and mode:
            modes[mode] = word & 1
            automatic = not (modes["manual"] or modes["stopped"])
            self.running = (
                bool(modes["manual"]) if holding(0x2600) in self.wiring.targets else automatic
            )
            return
        if address == holding(0x2600) and not modes["manual"]:
            raise Refused(DEVICE_FAILURE)
        self.memory[address] = word
        if not modes["ram"]:
            self.save(address, word)


class Watlow(Thermostat):
    _MODE, _SAVE, _UNITS = holding(1880), holding(2494), holding(2490)
    _OFF, _YES, _FAHRENHEIT = 62, 106, 30

    def reset(self, now: float) -> None:
        self.eeprom = dict.fromkeys(map(holding, range(2160, 2164)), 0) | self.eeprom
        for address, word in ((self._MODE, self._OFF), (self._SAVE, self._YES)):
            self.eeprom[address] = self.eeprom.get(address) or word
        self.eeprom[self._UNITS] = self._FAHRENHEIT
        super().reset(now)

    def store(self, address: Address, word: int) -> None:
        if self.memory[self._SAVE] == self._YES:
            self.save(address, word)
        self.memory[address] = word
        self.running = self.memory[self._MODE] != self._OFF


class Delta(Modbus):
    _COMMAND, _RESET, _ERROR = holding(0x2000), holding(0x2002), holding(0x2100)
    _ON_TIMEOUT, _TIMEOUT = holding(0x0902), holding(0x0903)
    _TIMED_OUT = 58
    _GAP_S, _RESET_S = 0.01, 1.0

    def reset(self, now: float) -> None:
        self.error, self._deaf_until, self._is_resetting = 0, now, False
        super().reset(now)

    def receive(self, data: bytes, now: float) -> bytes:
        """It hears only a frame that comes after 10 ms of silence, and none just after a reset."""
        byte_s = self._driver.port.line.byte_s
        too_soon = not self._received and now - len(data) * byte_s < self._deaf_until
        reply = b"" if too_soon else super().receive(data, now)
        quiet_s = self._RESET_S if self._is_resetting else self._GAP_S
        replied_at = now + self.turnaround_s + len(reply) * byte_s if reply else now
        self._deaf_until, self._is_resetting = max(self._deaf_until, replied_at + quiet_s), False
        return reply

    def store(self, address: Address, word: int) -> None:
        self.memory[address] = word
        if address == self._COMMAND and word & 3 in (1, 2):
            self.running = word & 3 == 2 and not self.error
        elif address == self._RESET and word & 2:
            self.error, self._is_resetting = 0, True
        elif address in (self._ON_TIMEOUT, self._TIMEOUT):
            self.eeprom[address] = word

    def addressed(self, now: float) -> None:
        timeout_s = self.memory.get(self._TIMEOUT, 0) / 10
        stops = self.running and timeout_s and self.memory.get(self._ON_TIMEOUT) in (1, 2)
        self.wake_at = now + timeout_s if stops else math.inf

    def wake(self, now: float) -> bytes:
        self.running, self.error = False, self._TIMED_OUT
        self._output()
        return super().wake(now)

    def measure(self) -> None:
        super().measure()
        self.memory[self._ERROR] = self.error or self.memory.get(self._ERROR, 0)


BY_PROFILE: dict[str | None, type[Modbus]] = {
    "omron-e5c": Omron,
    "watlow-pm": Watlow,
    "delta-vfd": Delta,
}
