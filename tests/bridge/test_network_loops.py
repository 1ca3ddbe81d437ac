"""The heater's loop, in lock-step through other people's software at the far end of a socket."""

import subprocess
from contextlib import suppress

import numpy as np

from guardband import Controller
from guardband.scenario import scenario_from_dict
from guardband_bridge.errors import NoReading
from guardband_sim import build_plant
from tests.bridge.conftest import PEERS
from tests.bridge.helpers import assert_holds_its_risk, compile_c, connected
from tests.bridge.loops import heater
from tests.mosquitto import running_mosquitto

TICKS = 1500


def hold_the_risk(data, settled, within, exchange):
    """`exchange(y, decide)` passes a reading through the far end, and gives the input there."""
    scenario, states = scenario_from_dict(data), []
    plant, controller, u = build_plant(scenario, seed=0), Controller(scenario), 0.0
    for _ in range(TICKS):
        u = exchange(plant.measure()[0, 0], lambda y, u=u: controller.step([y], [u]).u[0])
        plant.step([u])
        states.append(plant.state[0].copy())
    assert_holds_its_risk(scenario, np.array(states), settled, within)


def test_through_a_libmodbus_tcp_server(tmp_path):
    program = compile_c(PEERS / "server.c", tmp_path / "server", "libmodbus")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([program], **pipes) as server:
        device = {"port": f"tcp://127.0.0.1:{int(server.stdout.readline())}", "timeout_s": 2}
        data, settled, within = heater("modbus-tcp-heater", device)

        def read(y):
            print(round(10 * y), file=server.stdin, flush=True)
            device.read()
            return int(server.stdout.readline()) / 10

        def exchange(y, decide):
            read(y)
            u = decide(device.readings.values["temperature"])
            device.drive(lambda: {"power": u})
            return read(y)

        with connected(data) as (device,):
            hold_the_risk(data, settled, within, exchange)


def test_through_mosquitto_and_its_command_line_clients(tmp_path):
    with running_mosquitto(tmp_path) as broker:
        write = {"power": {"topic": "lab/heater/set", "repeat_s": 3600}}
        device = {"port": broker.url, "timeout_s": 2, "write": write}
        data, settled, within = heater("mqtt-heater", device)
        sensor = broker.spawn("pub", "-t", "lab/probe", "-l", stdin=subprocess.PIPE)
        command, held = broker.listen("lab/heater/set", "%q %r %p"), [0.0]

        def exchange(y, decide):
            print(f'{{"celsius": {y:.3f}}}', file=sensor.stdin, flush=True)
            before = probe.driver.measured_at
            while probe.driver.measured_at == before:
                with suppress(NoReading):
                    probe.read()
            u = min(max(round(decide(probe.readings.values["temperature"]), 3), 0), 100)
            switch.drive(lambda: {"power": u})
            if u != held[0]:
                qos, retained, held[0] = map(float, command().split())
                assert (qos, retained, held[0]) == (0, 0, u)
            return held[0]

        with connected(data) as (switch, probe):
            switch.stop()
            switch.verify()
            assert command() == "0 0 0"
            hold_the_risk(data, settled, within, exchange)
