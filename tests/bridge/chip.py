"""Our compiled firmware under simavr, with its pins wired to the emulators' physics."""

import ctypes

from guardband_bridge.drivers.board.driver import ANALOG
from guardband_bridge.emulators.base import Emulator
from guardband_bridge.emulators.rig import Wiring

HZ = 16_000_000
BYTE_S = 10 / 115_200
SLICE_S = 0.01
# The ATmega328P's registers, by their addresses in data space.
DDRB, PORTB, DDRD, PORTD, TCCR1A, ICR1, OCR1A, OCR1B = (
    0x24,
    0x25,
    0x2A,
    0x2B,
    0x80,
    0x86,
    0x88,
    0x8A,
)
QUADRATURE = (0b00, 0b01, 0b11, 0b10)


class Chip(Emulator):
    is_arduino = True
    boot_s = 0.05
    turnaround_s = 0.0

    def __init__(self, driver, rig, library, firmware):
        super().__init__(Wiring(rig, driver))
        self.sim = ctypes.CDLL(str(library))
        self.sim.chip_run.restype, self.sim.chip_run.argtypes = ctypes.c_long, [ctypes.c_long]
        assert self.sim.chip_load(bytes(firmware)) == 0
        self._count = 0

    def reset(self, now):
        self.sim.chip_reset()
        self.sim.chip_encoder_pins(QUADRATURE[self._count % 4])
        self._at, self.wake_at = now, now + SLICE_S

    def receive(self, data, now):
        before = self.wake(now)
        for byte in data:
            self.sim.chip_feed(byte)
            self._run(1.1 * BYTE_S)
        self._run(45 * BYTE_S)  # long enough for a reply
        return before + self.wake(now)

    def wake(self, now):
        for index, channel in enumerate(ANALOG):
            counts = 0 if self.wiring.sensor_broken else self.wiring.sense(channel)
            # simavr truncates, and divides its 5 V into 1023.
            self.sim.chip_analog(index, round(min(max(counts + 0.5, 0), 1023) * 5000 / 1023))
        self._turn_encoder(round(self.wiring.sense("encoder")))
        self._run(now - self._at)
        self.wake_at = now + SLICE_S
        for channel, level in self.outputs().items():
            self.wiring.drive(channel, level)
        sent = ctypes.create_string_buffer(4096)
        count = self.sim.chip_drain(sent)
        return sent.raw[:count]

    def outputs(self):
        peek = self.sim.chip_peek
        high_b, high_d = peek(PORTB) & peek(DDRB), peek(PORTD) & peek(DDRD)

        def duty(pin, connected, compare):
            if not (peek(DDRB) >> pin & 1 and peek(TCCR1A) >> connected & 1):
                return 100.0 * (high_b >> pin & 1)
            return 100 * (self._word(compare) + 1) / (self._word(ICR1) + 1)

        return {
            "PWM1": duty(1, 7, OCR1A) * (-1 if high_d & 0x80 else 1),
            "PWM2": duty(2, 5, OCR1B) * (-1 if high_b & 0x01 else 1),
            "RELAY1": high_d >> 4 & 1,
            "RELAY2": high_d >> 5 & 1,
        }

    def _word(self, address):
        return self.sim.chip_peek(address) | self.sim.chip_peek(address + 1) << 8

    def _turn_encoder(self, count):
        while self._count != count:
            self._count += 1 if count > self._count else -1
            self.sim.chip_encoder_pins(QUADRATURE[self._count % 4])
            self._run(20e-6)

    def _run(self, seconds):
        if seconds > 0:
            self._at += self.sim.chip_run(round(seconds * HZ)) / HZ
