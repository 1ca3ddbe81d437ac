"""The MQTT driver against a real broker."""

import gc
import signal
import subprocess
import time

import psutil
import pytest

from guardband.errors import InputError
from guardband.link.mqtt.broker import PASSWORD_VARIABLE, Broker
from guardband.link.mqtt.messages import Message
from guardband.scenario import scenario_from_dict
from guardband_bridge.assembly import with_ports
from guardband_bridge.errors import Interrupted, NoReading, PortLost
from tests.bridge.helpers import connected, example, on_pty, parsed, patient, require, saved
from tests.bridge.proxy import Proxy
from tests.bridge.test_processes import heating
from tests.mosquitto import require_mosquitto, retained, running_mosquitto
from tests.support import guardband, wait_until

SECRET = "s3cr3t word"


@pytest.fixture
def broker(tmp_path):
    with running_mosquitto(tmp_path) as running:
        yield running


def heater(url, **keys):
    write = {"power": {"topic": "set"}}
    return example("mqtt-heater", {"port": url, "timeout_s": 2, "write": write} | keys)


def test_a_retained_reading_is_not_fresh_and_a_live_one_is_no_younger_than_it_can_be(broker):
    broker.publish("lab/probe", '{"celsius": 30}', "-r")
    with connected(heater(broker.url)) as (_, probe):
        with pytest.raises(NoReading, match="only a retained 30"):
            probe.read()
        sent_at = time.monotonic()
        for payload in ('{"celsius": 31}', '{"celsius": 99}'.ljust(2_000_000), '{"battery": 5}'):
            broker.publish("lab/probe", payload, "-r")
        for _ in range(2):
            probe.read()
            assert probe.readings.values == {"temperature": 31}
            assert probe.readings.at < sent_at


def test_each_output_has_its_will_which_a_clean_stop_withdraws(broker):
    data = heater(broker.url, write={"power": {"topic": "to/a"}, "fan": {"topic": "to/b"}})
    data["model"] |= {"inputs": ["power", "fan"], "B": [[0.005, 0], [0, -1]]}
    data["input"]["fan"], heard = {"min": 0, "max": 9, "safe": 9}, broker.listen("to/#", "%t %p")
    with connected(data):
        pass
    broker.publish("to/test", "no will")
    assert heard() == "to/test no will"
    with connected(data) as (power, fan, _):
        for device in (power, fan):
            device.drive(lambda: {"power": 20, "fan": 2})
        wait_until(lambda: heard() == "to/b 2")
    assert {heard(), heard()} == {"to/a 0", "to/b 9"}
    assert retained(broker.port, "to/#") == {}


def test_a_command_lost_on_a_half_open_connection_is_not_sent_again(broker):
    heard = broker.listen("set")
    with Proxy(broker.url) as proxy, connected(heater(proxy.url)) as (switch, _):
        switch.drive(lambda: {"power": 20})
        wait_until(lambda: heard() == "20")
        proxy.go_half_open()
        port = switch.driver.port
        port.publish(Message("set", b"30"))
        port.close()
        port.open()
        switch.stop()
        broker.publish("set", "end")
        assert set(iter(heard, "end")) == {"0"}


def test_a_lapsed_command_never_leaves_and_a_pause_of_our_own_loses_nothing(broker):
    heard = broker.listen("set")
    with connected(heater(broker.url)) as (switch, probe):
        switch.driver.port.hurry = lambda: True
        with pytest.raises(Interrupted):
            switch.driver.write({"power": 20})
        broker.publish("set", "nothing")
        assert heard() == "nothing"
        # Frozen while the answers to two round trips come, behind a reading.
        port, clock = probe.driver.port, time.monotonic
        port._connection.ping()
        broker.publish("lab/probe", '{"celsius": 31}')
        ping = port._connection.ping
        port._connection.ping = lambda: (ping(), broker.publish("elsewhere", "1"))
        port.now = lambda: clock() + 60
        probe.read()


def test_giving_way_does_not_put_off_finding_a_half_open_connection(broker):
    with Proxy(broker.url) as proxy, connected(heater(proxy.url)) as (switch, _):
        proxy.go_half_open()
        port, clock = switch.driver.port, time.monotonic
        port.hurry = lambda: True
        with pytest.raises(Interrupted):
            port.round_trip()
        port.now = lambda: clock() + 4
        with pytest.raises(PortLost, match="no answer for 4 s"):
            port.round_trip()


def test_reconnecting_leaves_no_descriptor_for_the_garbage_collector(broker):
    with connected(heater(broker.url)) as (switch, _):
        port, before = switch.driver.port, psutil.Process().num_fds()
        gc.disable()
        try:
            for _ in range(20):
                port.close()
                port.open()
            assert psutil.Process().num_fds() < before + 10
        finally:
            gc.enable()


def test_the_broker_sends_the_safe_input_when_bridge_and_guardian_die_together(tmp_path):
    require_mosquitto()
    with heating("mqtt-heater", tmp_path) as stand:
        bridge = psutil.Process(stand.bridge.process.pid)
        assert bridge.memory_info().rss < 50e6
        bridge.send_signal(signal.SIGSTOP)
        for each in (*bridge.children(), bridge):
            each.kill()
        wait_until(lambda: stand.power == 0)


def test_check_waits_for_a_reading_and_sends_nothing(tmp_path):
    require_mosquitto()
    data = patient("mqtt-heater") | {"rate_hz": 0.5}
    with on_pty(data) as (_, terminal):
        heard = []
        terminal.cables[0].send = lambda data, now: heard.append(data)
        command = ["bridge", saved(data, tmp_path), "--check", "--json", "--port", terminal.path]
        _, probe = parsed(guardband(*command))["devices"]
    assert (probe["values"], heard) == ({"temperature": pytest.approx(21, abs=3)}, [])


def test_tls_is_verified_and_the_password_comes_from_a_file_or_the_environment(
    tmp_path, monkeypatch
):
    require("openssl", "mosquitto_passwd")
    key, certificate, users, secret = (tmp_path / name for name in ("key", "crt", "users", "pw"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", SECRET], check=True)
    secret.write_text(f"{SECRET}\n", encoding="utf-8")
    settings = f"certfile {certificate}\nkeyfile {key}\npassword_file {users}"

    def refusal(host="127.0.0.1", **keys):
        try:
            with connected(heater(f"mqtts://me@{host}:{broker.port}", **keys)):
                return ""
        except PortLost as error:
            return str(error)

    with running_mosquitto(tmp_path, settings) as broker:
        trusted = {"ca_file": str(certificate)}
        assert "not trusted" in refusal(password_file=str(secret))
        assert "mismatch" in refusal("localhost", password_file=str(secret), **trusted)
        assert "Not authorized" in refusal(**trusted)
        assert not refusal(password_file=str(secret), **trusted)
        monkeypatch.setenv(PASSWORD_VARIABLE, SECRET)
        assert not refusal(**trusted)
    assert Broker("mqtt://me@broker", "port").notes()
    assert not Broker("mqtt://me@127.0.0.1", "port").notes()


@pytest.mark.parametrize("url", [f"mqtt://me:{SECRET}@host", f"me:{SECRET}=/@host"])
def test_a_password_that_would_be_logged_is_refused_and_not_repeated(url):
    for attempt in (
        lambda: scenario_from_dict(heater(url)),
        lambda: scenario_from_dict(heater("mqtt://host", password=SECRET)),
        lambda: with_ports(scenario_from_dict(heater("mqtt://host")), [url]),
        lambda: with_ports(scenario_from_dict(heater("mqtt://host")), [f"mqtt://host={url}"]),
    ):
        with pytest.raises(InputError, match="password file") as raised:
            attempt()
        assert SECRET not in str(raised.value)


def test_without_paho_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("guardband.link.mqtt.broker.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"guardband\[mqtt\]"):
        Broker("mqtt://host", "port")
