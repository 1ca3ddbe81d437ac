import socket
import subprocess
from contextlib import nullcontext

import pytest

from guardband.errors import InputError
from guardband_bridge.drivers.modbus.tcp import with_header
from guardband_bridge.errors import HalfOpen, Interrupted, LineError, PortLost, Silence
from tests.bridge.helpers import (
    Rehearsal,
    Tampered,
    connected,
    example,
    on_pty,
    parsed,
    require,
    saved,
)
from tests.bridge.test_safety import driving
from tests.support import guardband

HEATER = "modbus-tcp-heater"


@pytest.mark.parametrize("scheme", ["tcp", "rtu+tcp"])
@pytest.mark.parametrize("name", ["omron-e5c", "watlow-pm", "delta-vfd"])
def test_a_profile_works_over_a_network(name, scheme):
    rehearsal = driving(example(name, {"port": f"{scheme}://gateway"}))
    rehearsal.hold(None, 1)
    assert (rehearsal.u, rehearsal.fault, rehearsal.bench.not_ready()) == ([0], None, None)


def tampered(change):
    rehearsal = Rehearsal(HEATER, emulate=Tampered)
    rehearsal.emulator.change = change
    return rehearsal.bench.devices[0]


def test_the_reply_to_another_transaction_is_passed_over():
    def after_an_old_one(request, reply):
        return with_header(int.from_bytes(request[:2]) - 1, b"\x01\x03\x02\x03\xe7") + reply

    assert tampered(after_an_old_one).driver.read()["temperature"] == pytest.approx(210, abs=30)


@pytest.mark.parametrize(
    ("payload", "kind", "words"),
    [
        (b"\x02\x03\x02\x00\x01", LineError, "another request"),
        (b"\x01\x03\x02\x00", LineError, "does not fit"),
        (b"\x01\x83\x0b", Silence, "gateway cannot reach"),
        (b"\x01\x03", PortLost, r"use rtu\+tcp"),
        (bytes(255), PortLost, "not Modbus TCP"),
    ],
)
def test_a_wrong_reply_gives_no_reading(payload, kind, words):
    device = tampered(lambda request, _: with_header(int.from_bytes(request[:2]), payload))
    with pytest.raises(kind, match=words):
        device.read()


@pytest.mark.parametrize("phase_s", [0.0, 0.05, 0.09])
def test_a_half_open_connection_trips_and_a_new_one_brings_the_safe_input(phase_s):
    rehearsal = driving(HEATER)
    bench, cable = rehearsal.bench, rehearsal.bench.ports[0].cable
    bench.run_until(bench.clock + phase_s)
    cut_at, send, changes, apply = bench.clock, cable.send, [], rehearsal.rig.apply
    rehearsal.rig.apply = lambda name, u: (changes.append((rehearsal.rig.now, u)), apply(name, u))
    cable.send, cable.opened = lambda *_: None, lambda _: setattr(cable, "send", send)
    rehearsal.hold([20.0], 1)
    assert "it does not reply" in rehearsal.fault
    assert next(at for at, u in changes if u == 0) - cut_at < 0.5


def test_a_slow_loop_rides_out_a_pause_and_its_stop_waits_for_no_reply():
    rehearsal = driving(example(HEATER, rate_hz=1))
    bench, port, in_force = (
        rehearsal.bench,
        rehearsal.bench.ports[0],
        rehearsal.bench.interlock.in_force,
    )
    rehearsal.inject("silent@0+0.5")
    rehearsal.hold([20.0], 3)
    assert rehearsal.fault is None
    rehearsal.inject("late@0=0.9")
    lapse_at, changes, apply = bench.clock + 0.4, [], rehearsal.rig.apply
    bench.interlock.in_force = lambda now: in_force(now) if port.clock < lapse_at else None
    rehearsal.rig.apply = lambda name, u: (changes.append((rehearsal.rig.now, u)), apply(name, u))
    bench.run_until(lapse_at + 1)
    assert next(at for at, u in changes if u == 0) - lapse_at < 0.05


@pytest.mark.parametrize(
    ("requests", "quiet_s", "late_s", "is_lost"),
    [(2, 0.3, 9, True), (1, 5, 9, False), (2, 0.29, 9, False), (2, 5, 1, False)],
)
def test_it_is_half_open_after_two_requests_and_two_time_outs(requests, quiet_s, late_s, is_lost):
    rehearsal = Rehearsal(HEATER)
    rehearsal.inject(f"late@0={late_s}")
    (port,) = rehearsal.bench.ports
    for _ in range(requests):
        port.request(rehearsal.sent[-1], 0.15)
    port.pause(quiet_s)
    with pytest.raises(HalfOpen) if is_lost else nullcontext():
        port.require_alive()


@pytest.mark.parametrize(
    ("name", "rate_hz", "timeout_s"), [(HEATER, 50, 0.15), (HEATER, 0.1, 2), ("gateway", 0.1, 0.15)]
)
def test_the_time_out_follows_the_period_where_a_wait_can_be_cut_short(name, rate_hz, timeout_s):
    driver = Rehearsal(example(name, rate_hz=rate_hz)).bench.devices[0].driver
    assert driver.settings.timeout_s == timeout_s
    assert driver.longest_write_s > 2 * timeout_s


def test_a_dead_unit_behind_a_gateway_does_not_keep_another_from_its_stop():
    data = example(HEATER)
    table = data["device"][0]
    data["device"] = [table | {"write": {}}, table | {"read": {}, "unit": 255}]
    rehearsal = driving(data)
    rehearsal.emulator.receive = lambda data, now: b""
    rehearsal.hold([20.0], 2)
    assert rehearsal.fault
    assert (rehearsal.u, rehearsal.bench.buses[0].exposed) == ([0], False)


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        (HEATER, {"port": "udp://plc"}, "expected tcp://HOST:PORT or rtu"),
        (HEATER, {"port": "tcp://plc:99999"}, "expected tcp://HOST:PORT"),
        (HEATER, {"port": "tcp://a..b"}, "expected tcp://HOST:PORT"),
        ("gateway", {"unit": 0}, "1 to 247"),
        ("tclab", {"port": "tcp://plc"}, "needs a serial port"),
    ],
)
def test_a_wrong_address_is_named(name, keys, words):
    with pytest.raises(InputError, match=words):
        Rehearsal(example(name, keys))


def test_a_lapsed_command_never_leaves_and_closing_drops_what_is_unsent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with connected(example(HEATER, {"port": port})) as (device,):
            far, device.driver.port.hurry = server.accept()[0], lambda: True
            with pytest.raises(Interrupted):
                device.driver.port.send(b"on")
        with far, pytest.raises(ConnectionResetError):
            far.recv(1)


@pytest.mark.parametrize("name", [HEATER, "gateway"])
def test_check_reads_an_emulated_device_and_names_one_that_is_not_there(name, tmp_path):
    data = example(name, {"timeout_s": 2}, rate_hz=0.1)
    with on_pty(data) as (_, server):
        command = ["bridge", saved(data, tmp_path), "--check", "--json", "--port", server.path]
        (device,) = parsed(guardband(*command))["devices"]
    assert device["values"] == {"temperature": pytest.approx(21, abs=3)}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        data["device"][0]["port"] = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(PortLost, match="connection was refused"), connected(data):
            pass


def test_mbpoll_writes_to_our_emulator():
    require("mbpoll")
    with on_pty(example(HEATER)) as (rig, server):
        options = ["-p", server.path.rpartition(":")[2], "-0", "-1", "-o", "10", "-r", str(0x2600)]
        subprocess.run(["mbpoll", *options, "127.0.0.1", "425"], check=True, capture_output=True)
        assert rig.inputs == {"power": 42.5}
