import http.client
import re
import signal
import socket
import urllib.request

import msgspec
import pytest
import tomli_w
from prometheus_client import generate_latest

from guardband.link.children import Children
from guardband.replay.live import Live
from guardband.report.metrics import LiveMetrics
from guardband.runlog.records import Step, encode
from guardband.scenario import scenario_to_dict, with_limit
from guardband.wire.messages import VERSION
from guardband.wire.orders import Pulse
from tests.report.browser import open_page
from tests.report.scenes import samples, state
from tests.runlog.making import with_awkward_names
from tests.support import SCENARIOS, guardband, wait_until

LIMIT = '<b>"hot"</b>} 1\\n'
SCENARIO = with_awkward_names("<img src=x onerror=alert(1)>", "power %", LIMIT, "<i>rig</i>")


def scrape(url):
    with urllib.request.urlopen(f"{url}metrics", timeout=30) as response:
        return samples(response.read().decode())


def pulse(run="a", scenario=SCENARIO):
    return encode(Pulse(VERSION, run, state(), [LIMIT], scenario_to_dict(scenario)))


def step(tick, margin):
    return encode(Step(tick / 10, tick, [20.0], [0.0], margins=[margin], backoff=[0.1], branch=1))


def test_metrics_follow_changes_restarts_and_silence():
    now = [0.0]
    live = Live(60, lambda: now[0])

    def after(*messages):
        for message in messages:
            live.hear(message)
        return samples(generate_latest(LiveMetrics(live)).decode())

    assert after(step(0, -1.0)) == {("guardband_up",): 0}
    found = after(pulse(), step(1, -1.0), step(2, 3.0))
    assert found["guardband_violations_total", LIMIT] == 1
    assert (found["guardband_margin", LIMIT], found["guardband_risk", LIMIT]) == (3, 0.05)
    found = after(pulse(scenario=with_limit(SCENARIO, LIMIT, risk=0.2)), step(3, -2.0))
    assert (found["guardband_violations_total", LIMIT], found["guardband_risk", LIMIT]) == (2, 0.2)
    found = after(b"\xff", b"{}", b'{"type":"step","time_s":9,"tick":1,"y":[1,2]}')
    assert (found["guardband_judged_steps_total",], "malformed" in live.trouble) == (3, True)
    after(pulse(scenario=with_awkward_names("a", "b", "c", "d")), step(95, 1.0))
    assert "changed within one run" in live.trouble
    found = after(step(0, 1.0), pulse("b"), step(1, 1.0))
    assert found["guardband_violations_total", LIMIT] == 0
    now[0] = 4.0
    assert after() == {("guardband_up",): 0}


def test_the_alert_rules_name_only_metrics_that_exist():
    live = Live(60)
    live.hear(pulse())
    live.hear(step(0, 1.0))
    rules = (SCENARIOS.parents[2] / "deploy/prometheus/alerts.yml").read_text()
    offered = set(re.findall(r"# TYPE (\w+)", generate_latest(LiveMetrics(live)).decode()))
    assert set(re.findall(r"guardband_\w+", rules)) <= offered


@pytest.fixture
def watched(tmp_path):
    path, telemetry = tmp_path / "rig.toml", f"ipc://{tmp_path}/t"
    path.write_text(tomli_w.dumps(scenario_to_dict(SCENARIO)))
    link = [path, "--endpoint", f"ipc://{tmp_path}/p"]
    with Children() as children:
        viewer = children.start("watch", "--daemon", telemetry, "--port", "0")

        def start(*options):
            children.start("sim", *link, "--fast", "--pause", "0.01")
            return children.start(
                "run", *link, "--telemetry", telemetry, "--log", tmp_path, *options
            )

        yield viewer, re.search(r"http://\S+", viewer.wait_for("Watching"))[0], start


def test_the_page_follows_a_daemon_from_before_its_start_to_after_its_end(watched):
    viewer, url, start = watched
    points = "document.querySelector('.totals + .plots .plot')?.data?.[0].x.at(-1)"
    with open_page(url) as page:
        assert "Waiting for a daemon" in page.inner_text("main")
        daemon = start()
        seen = page.wait_for_function(points).json_value()
        page.wait_for_function(f"{points} > {seen}")
        assert min(plot.bounding_box()["height"] for plot in page.locator(".plot").all()) > 80
        assert LIMIT in page.locator("figcaption").all_text_contents()
        assert "<i>rig</i>" in page.inner_text(".now")
        assert page.locator("main img, main i, td b").count() == 0
        found = scrape(url)
        assert found["guardband_up",] == found["guardband_mode", "auto"] == 1
        assert found["guardband_margin", LIMIT] > 0
        daemon.stop()
        page.wait_for_selector("text=The daemon is silent")
        assert viewer.stop() == 0
        page.wait_for_selector("body.stale")


def test_it_is_read_only_local_and_cannot_hold_the_loop_back(watched):
    viewer, url, start = watched
    port = int(url.split(":")[2].strip("/"))

    def status(method, path="/view", host="localhost"):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request(method, path, headers={"Host": f"{host}:{port}"})
        with connection.getresponse() as response:
            return response.status

    assert url.startswith("http://127.0.0.1:")
    # A client that connects and says nothing blocks nobody.
    with socket.create_connection(("127.0.0.1", port)):
        assert (status("GET"), status("POST"), status("GET", "/x")) == (200, 501, 404)
        assert status("GET", host="localhost.example") == 403
    taken = guardband("watch", "--port", port)
    assert (taken.returncode, "choose another with --port" in taken.stderr) == (2, True)
    daemon = start("--duration", "25", "--json")
    wait_until(lambda: scrape(url)["guardband_up",])
    viewer.process.send_signal(signal.SIGSTOP)
    try:
        assert daemon.wait(60) == 0
    finally:
        viewer.process.send_signal(signal.SIGCONT)
    assert msgspec.json.decode(daemon.stdout)["steps"] == 250
