"""One page stays open in Chromium, and each test is a new run of the daemon."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from guardband.cli import report as cli_report
from guardband.link.endpoints import private_endpoint
from guardband.link.telemetry import Subscriber
from guardband.scenario import with_limit
from guardband.wire.orders import Limit, Look
from tests.daemon.running import daemon
from tests.link import rig
from tests.report.browser import Plot, open_page
from tests.report.scenes import Scene, answer_of, heater, house, served
from tests.support import wait_until

RED, GREEN = "rgb(192, 40, 28)", "rgb(11, 122, 85)"


@pytest.fixture(scope="module")
def live(browser, tmp_path_factory):
    with served(window_s=120) as (viewer, clock), open_page(viewer.url, browser) as page:
        # From here on, the page is refreshed only when a test says so.
        page.evaluate("new Promise((stopped) => (keepRefreshing = stopped))")

        def look():
            # On a busy machine the page may give up on a request.
            wait_until(lambda: page.evaluate("refresh().then(() => !document.body.className)"))
            return page.inner_text(".now")

        def scene(scenario):
            return Scene(tmp_path_factory.mktemp("run") / "a.mcap", scenario, viewer.hear, clock)

        yield SimpleNamespace(page=page, look=look, scene=scene, viewer=viewer, clock=clock)


def colour(page):
    return page.evaluate("getComputedStyle(document.querySelector('.verdict')).backgroundColor")


def test_full_power_by_hand_turns_the_top_red_and_manual_is_flagged(live):
    with live.scene(heater(45)) as scene:
        scene.steps(10)
        assert (live.look().startswith("All is well"), colour(live.page)) == (True, GREEN)
        scene.steps(60, mode="manual", manual=[100.0])
        now = live.look()
    depth = f"{-scene.step.margins[0]:.3g} °C"
    assert (live.page.title(), colour(live.page)) == (f"Outside too_hot by {depth}", RED)
    for words in ("Manual", "set by hand", "set point 50 °C", "too_hot: at most 50 °C", "100 %"):
        assert words in now
    assert f"“too_hot” was crossed by {depth} in manual" in live.page.inner_text(".totals")


def test_the_margins_axis_follows_the_data_from_warm_up_until_settled(live):
    margins, tops = Plot(live.page, "too_hot", 2), []
    with live.scene(heater(40)) as scene:
        for count in (5, 200):
            scene.steps(count)
            live.look()
            tops.append(margins.range("y")[1] / max(margins.trace("margin")["y"]))
    assert max(margins.trace("margin")["y"]) < 1
    assert 1 <= min(tops) <= max(tops) < 1.3


@pytest.mark.parametrize("restart", [True, False])
def test_a_zoom_keeps_its_data_and_a_button_leads_back_to_live(live, restart):
    plot = Plot(live.page, "too_hot", 1)
    with ExitStack() as stack:
        scene = stack.enter_context(live.scene(heater()))
        scene.steps(40)
        live.look()
        plot.zoom(0.5, 0.9)
        drawn = plot.trace("sensor")
        scene = stack.enter_context(live.scene(heater())) if restart else scene
        scene.steps(5 if restart else 130)
        assert f"{scene.step.time_s:.1f} s into the run" in live.look()
    assert (plot.trace("sensor"), plot.range("x")) == (drawn, pytest.approx([20, 36], abs=1))
    live.page.get_by_role("button", name="Back to live").click()
    live.look()
    assert plot.range("x") == pytest.approx([0, 5] if restart else [50, 170], abs=0.5)
    assert all(tick.endswith(" s") for tick in plot.texts(".xtick"))
    assert live.page.is_hidden(".way-back")


def test_a_change_of_limit_draws_no_spike_even_if_the_viewer_hears_of_it_late(live):
    scenario = with_limit(heater(39, setpoint={"sensor": 39}), "too_hot", max=45)
    with live.scene(scenario) as scene:
        for limit in (45, 50, 70):
            scene.change(with_limit(scenario, "too_hot", max=limit))
            scene.steps(5)
        assert "at most 70 °C" in live.look()
    assert Plot(live.page, "too_hot", 1).trace("sensor")["y"] == pytest.approx([39] * 15, abs=1)


def test_the_plan_runs_on_from_now_against_limits_forecasts_and_prices(live):
    page = live.page
    comfort, outdoor, price = (Plot(page, name) for name in ("comfort", "outdoor", "price"))

    def at(plot, name, hours):
        trace = plot.trace(name)
        return np.interp(hours, trace["x"], trace["y"])

    with live.scene(house()) as scene:
        scene.controller.set_forecast("outdoor", [0, 36000], [0, -10])
        scene.steps(5)
        assert "comfort: 16 to 24 °C" in live.look()
        assert at(comfort, "planned", 0) == pytest.approx(at(comfort, "so far", 0), abs=0.2)
        # It stores heat before the price rises, as far as its band allows.
        assert at(comfort, "planned", 3) > 22 > at(comfort, "planned", 6)
        assert at(comfort, "planned", 3) < at(comfort, "band", 3) < 24.05
        assert at(price, "expected", [2.5, 3, 4.5, 5.5]) == pytest.approx([0.1, 0.5, 0.5, 0.1])
        assert at(outdoor, "expected", 4) == pytest.approx(-5, abs=0.01)
        assert at(outdoor, "band", 4) == pytest.approx(-4, abs=0.05)
        assert all(tick.endswith(" h") for tick in comfort.texts(".xtick"))
        past = Plot(page, "comfort", 1).range("x")
        comfort.zoom(0.2, 0.6)
        assert (price.range("x"), Plot(page, "comfort", 1).range("x")) == (comfort.range("x"), past)
        page.get_by_role("button", name="Back to live").click()
        scene.steps(1, mode="manual", manual=[1.0])
        live.look()
        assert "The plan ahead" not in page.inner_text("main")


@contextmanager
def following(viewer, name):
    """Gives the messages heard."""
    heard, stop = [], threading.Event()

    def follow():
        with Subscriber(name) as subscriber:
            while not stop.is_set():
                if data := subscriber.receive(0.05):
                    viewer.hear(data)
                    heard.append(json.loads(data))

    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(follow)
        try:
            yield heard
        finally:
            stop.set()
    run.result()


def test_a_real_daemon_that_loses_its_plant_raises_an_alarm_and_its_report_a_gap(
    live, browser, tmp_path
):
    page, endpoint = live.page, private_endpoint("plant")
    with daemon(tmp_path, endpoint) as running, ExitStack() as stack:
        with rig.served(rig.Recorder(), endpoint=endpoint):
            running.until(lambda state: state.steps > 2)
            heard = stack.enter_context(following(live.viewer, running.name))
            wait_until(
                lambda: running.name in live.look() and "connected" in page.inner_text(".events")
            )
            wait_until(lambda: live.look() and "The plan ahead" in page.inner_text("main"))
            steps = running.order(Limit("full", max=60)).steps
            running.until(lambda state: state.steps > steps + 2)
        running.until(lambda state: state.missed > 20)
        wait_until(lambda: live.look().startswith("The plant is lost"))
        assert (colour(page), page.inner_text(".card b")) == (RED, "not known")
        with rig.served(rig.Recorder(), endpoint=endpoint):
            steps = running.order(Look()).steps
            running.until(lambda state: state.steps > steps + 2)
            wait_until(lambda: "is lost" not in live.look())
            stack.close()
            running.stop.set()
            missed = running.run.result().missed
    # The new limit is told before the first step that is under it.
    first = next(i for i, each in enumerate(heard) if each.get("margins", [0])[0] > 50)
    assert [each for each in heard[:first] if "state" in each][-1]["state"]["limits"]["full"][
        "max"
    ] == 60
    live.look()
    assert "The plant was lost for" in page.inner_text(".totals")
    times = [float(text[:-2]) for text in page.locator("td[data-column=Time]").all_inner_texts()]
    assert times[0] == max(times) > times[-1]
    answer = answer_of(cli_report, [running.log])
    counts = [int(page.inner_text(".tiles div:nth-child(2) b")), answer["missed"]]
    assert counts == pytest.approx([missed] * 2, rel=0.4)
    with open_page(running.log.with_suffix(".html").as_uri(), browser) as report:
        assert report.inner_text(".verdict").startswith("The plant was lost for")
        plot = Plot(report, "full")
        line = plot.trace("x")
        stretches = zip(line["x"], line["x"][1:], line["y"], strict=False)
        start, end = max(((a, b) for a, b, y in stretches if y is None), key=lambda x: x[1] - x[0])
        assert (plot.is_painted(start - 0.05), plot.is_painted((start + end) / 2)) == (True, False)
