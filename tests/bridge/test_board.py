"""The board's protocol. Each case runs on the compiled firmware and on its emulator."""

import random
from dataclasses import dataclass

import pytest

from guardband_bridge.drivers.board import frames
from guardband_bridge.drivers.board.frames import ANALOG_TOP, Action, Command, Fault
from guardband_bridge.emulators.cable import emulator_for
from tests.bridge.helpers import Rehearsal, example


@dataclass
class Host:
    """Speaks to the board directly, with no driver to keep it honest."""

    rehearsal: Rehearsal
    now: float
    sequence: int = 1000
    last: frames.Reply | None = None

    def raw(self, data):
        cable = self.rehearsal.bench.ports[0].cable
        cable.send(data, self.now)
        self.now += len(data) * cable.byte_s + 0.015
        replies = map(frames.decode_reply, cable.receive(self.now).split(frames.END))
        return next(filter(None, replies), None)

    def frame(self, action, **fields):
        self.sequence += 1
        stamp = (self.last.boot, self.last.clock_ms) if self.last else (0, 0)
        command = Command(action, self.sequence, *stamp, lifetime_ms=400)
        return frames.encode_command(command._replace(**fields))

    def send(self, action, **fields):
        self.last = self.raw(self.frame(action, **fields))
        return self.last

    def wait(self, seconds):
        self.now += seconds
        self.rehearsal.bench.ports[0].cable.run(self.now)

    def drive(self):
        self.send(Action.READ)
        self.send(Action.ARM)
        self.send(Action.DRIVE, pwm=(500, 0))
        assert self.rehearsal.u == [50]


def connect(emulate):
    rehearsal = Rehearsal("board-heater", emulate=emulate)
    return Host(rehearsal, rehearsal.bench.clock)


@pytest.fixture(params=["firmware", "emulator"])
def host(request):
    return connect(request.getfixturevalue("chip") if request.param == "firmware" else emulator_for)


def test_it_boots_disarmed_and_drives_only_once_armed(host):
    assert not host.send(Action.READ).armed
    assert host.send(Action.DRIVE, pwm=(500, 0)).pwm == (0, 0)
    assert host.send(Action.ARM, pwm=(500, 0), relays=3)[-2:] == ((0, 0), 0)
    assert host.send(Action.DRIVE, pwm=(-1, 1000), relays=2)[-2:] == ((-1, 1000), 2)
    assert host.send(Action.STOP, boot=0, clock_ms=0)[-2:] == ((0, 0), 0)


def test_an_expired_command_latches(host):
    host.drive()
    host.wait(0.3)
    assert host.rehearsal.u == [50]
    host.wait(0.1)
    assert host.rehearsal.u == [0]
    assert host.send(Action.READ).faults == Fault.EXPIRED
    assert not host.send(Action.ARM).armed
    assert host.send(Action.CLEAR)[3:5] == (0, 0)
    host.drive()


def test_a_command_that_is_delayed_repeated_or_unsound_is_not_applied(host):
    host.drive()
    delayed = host.frame(Action.DRIVE, pwm=(900, 0), sequence=host.sequence + 500)
    overtaken = host.frame(Action.DRIVE, pwm=(800, 0))
    host.send(Action.DRIVE, pwm=(500, 0))
    assert host.raw(overtaken).pwm == (500, 0)
    for _ in range(3):
        host.wait(0.12)
        host.send(Action.DRIVE, pwm=(500, 0))
    assert host.raw(delayed).pwm == (500, 0)
    for unsound in ({"boot": 77}, {"pwm": (1001, 0)}, {"relays": 4}, {"lifetime_ms": 60_000}):
        assert host.send(Action.DRIVE, **{"pwm": (700, 0)} | unsound).pwm == (500, 0)


def test_a_sensor_past_its_trip_cuts_the_outputs_with_no_word_from_the_host(host):
    host.drive()
    host.send(Action.DRIVE, pwm=(500, 0), trips=(1, 900) + (0, ANALOG_TOP) * 3)
    host.rehearsal.emulator.wiring.sense = lambda channel: 230 * (channel == "A0")
    host.wait(0.06)
    assert host.rehearsal.u == [0]
    assert host.send(Action.READ).faults == Fault.SENSOR_TRIP


def test_the_boot_id_changes_at_a_reset(host):
    host.drive()
    boot = host.last.boot
    host.rehearsal.emulator.reset(host.now)
    host.wait(0.1)
    assert host.rehearsal.u == [0]
    assert host.send(Action.READ).boot == boot + 1
    assert host.last.faults == Fault.RESET_WHILE_ARMED


def test_random_and_damaged_bytes_drive_nothing(host):
    rng = random.Random(0)
    host.send(Action.READ)
    for _ in range(100):
        damaged = bytearray(host.frame(Action.ARM))
        damaged[rng.randrange(1, len(damaged) - 1)] ^= rng.randrange(1, 256)
        assert host.raw(rng.randbytes(rng.randrange(100)) + damaged) is None
    assert not host.send(Action.READ).armed
    host.drive()


def test_a_restart_that_zeroes_the_encoder_trips_even_while_disarmed():
    rehearsal = Rehearsal("board-motor")
    rehearsal.emulator.reset(rehearsal.bench.clock)
    rehearsal.hold(None, 0.2)
    assert "counts from 0 again" in rehearsal.fault


def test_frames_fit_in_64_bytes():
    reply = frames.Reply(1, 1, 1, 1, 1, (1,) * 4, 1, (1, 1), 1)
    assert len(frames.encode_reply(reply)) <= 64
    assert len(frames.encode_command(Command(Action.READ, 1))) <= 64


def test_the_driver_never_sends_a_command_twice_and_passes_on_the_trips():
    rehearsal = Rehearsal("board-heater")
    rehearsal.inject("partial@0+1=0.5")
    rehearsal.hold([30.0], 1)
    commands = [frames.decode_command(data.strip(frames.END)) for data in rehearsal.sent]
    assert len({command.sequence for command in commands}) == len(commands)
    assert commands[-1].trips[:2] == (410, 983)  # 0 and 70 °C


@pytest.mark.parametrize("interrupts_on", [True, False])
def test_the_hardware_watchdog_cuts_the_outputs_of_a_hung_program(chip, interrupts_on):
    host = connect(chip)
    host.drive()
    boot = host.last.boot
    host.rehearsal.emulator.sim.chip_hang(interrupts_on)
    host.wait(0.1)
    assert host.rehearsal.u == [50]
    host.wait(0.05)
    assert host.rehearsal.u == [0]
    host.wait(0.2)
    reply = host.send(Action.READ)
    assert (reply.boot, reply.armed) == (boot + 1, 0)
    assert reply.faults == Fault.RESET_WHILE_ARMED


def test_every_output_reaches_its_pin(chip):
    host = connect(chip)
    host.drive()
    for pwm, relays in (((1000, -1), 1), ((-1000, 0), 2), ((0, 333), 0)):
        host.send(Action.DRIVE, pwm=pwm, relays=relays)
        expected = [pwm[0] / 10, pwm[1] / 10, relays & 1, relays >> 1]
        assert list(host.rehearsal.emulator.outputs().values()) == expected


def test_the_firmware_parks_the_motor_at_its_end_stop(chip):
    angle, speed = Rehearsal("board-motor", emulate=chip).close_loop(300).T
    assert -0.05 < angle[60:].mean() < 0
    assert (angle > 0).mean() <= 0.04
    assert 1.7 < speed.max() < 2.1


def test_the_firmware_holds_a_heater_under_its_limit(chip):
    data = example("board-heater")
    data["initial"]["mean"] = [45, 45]
    sensor = Rehearsal(data, emulate=chip).close_loop(600)[:, 1]
    assert 49.5 < sensor[-100:].mean() < 50.1
    assert sensor.max() < 50.3
