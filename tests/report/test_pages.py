"""Saved pages in Chromium, with a mouse and with a finger."""

import re

import pytest
import tomli_w

from guardband.cli import replay as cli_replay
from guardband.cli import report as cli_report
from guardband.replay.summary import summarise
from guardband.report.run import write_report
from guardband.report.words import money
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario, scenario_to_dict, with_limit
from tests.report.browser import PHONE, Plot, open_page
from tests.report.scenes import EXAMPLES, answer_of, heater
from tests.runlog.making import Run, make_log
from tests.support import guardband

OVERLAPS = """(selector) => [...document.querySelectorAll('figure')].flatMap((figure) => {
  const boxes = [...figure.querySelectorAll(selector)].map((each) => each.getBoundingClientRect());
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  return boxes.some((a, i) => boxes.slice(0, i).some((b) => meet(a, b))) ? [figure.innerText] : [];
})"""


def reported(log):
    write_report(summarise(open_log(log)), path := log.with_suffix(".html"))
    return path.as_uri()


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """A heater that is stronger than stated, and is driven past its limit by hand."""
    path, truth = tmp_path_factory.mktemp("pages") / "a.mcap", heater(simulation={"gain": 1.4})
    with Run(path, heater(), truth=truth) as run:
        run.steps(190)
        run.steps(10, mode="manual", manual=[100.0])
    reported(path)
    return path


@pytest.fixture(scope="module")
def report(log, browser):
    with open_page(log.with_suffix(".html").as_uri(), browser) as page:
        yield page


def row(page, first):
    rows = page.locator("tr", has=page.locator("td:first-child", has_text=first))
    return rows.last.locator("td").all_inner_texts()


def test_it_shows_what_was_learned_and_each_back_off_by_cause(report):
    _, stated, learned, finding = row(report, "power on element")
    assert (stated, float(learned.split()[0])) == ("1 ×", pytest.approx(1.4, abs=0.1))
    assert re.fullmatch(r"[34]\d% larger", finding)
    assert row(report, "delay of power")[1::2] == ["0 s later", "not shown to differ"]
    assert row(report, "load on element")[1] == "0 °C/s"
    *causes, whole = (float(cell.removesuffix(" °C")) for cell in row(report, "too_hot")[1:])
    assert (len(causes), sum(causes)) == (3, pytest.approx(whole, rel=0.02))
    assert Plot(report, "power on element").texts(".legendtext") == ["learned", "stated"]


def test_axes_and_hover_carry_units_and_nothing_covers_a_legend(report):
    for title, unit in (("too_hot", " °C"), ("element", " °C"), ("power", " %")):
        assert all(tick.endswith(unit) for tick in Plot(report, title).texts(".ytick"))
    power = Plot(report, "power")
    assert "input limit" in power.texts(".legendtext")
    report.mouse.move(*power.point(0.1))
    hover = report.wait_for_selector(".hoverlayer .legend").text_content()
    assert re.match(r"20 s.*applied : 100 %", hover)
    tools, legend = (
        power.element.locator(x).bounding_box() for x in (".modebar", ".infolayer .legend")
    )
    assert tools["y"] + tools["height"] <= legend["y"]


def test_values_fit_a_zoom_and_a_double_click_restores_the_view(report):
    limit, margins = Plot(report, "too_hot"), Plot(report, "too_hot", 1)
    before = margins.range("y")
    limit.zoom(0.6, 0.9)
    low, high = limit.range("y")
    assert 49 < low < 50 < high < 51
    assert margins.range("x") == pytest.approx([120, 180], abs=1)
    report.mouse.dblclick(*limit.point(0.5), delay=20)
    report.wait_for_selector(".way-back", state="hidden")
    assert (margins.range("y"), limit.range("y")[0] < 21) == (before, True)
    assert before[1] < 10


def test_an_excerpt_has_its_own_file_and_says_what_it_leaves_out(log, browser):
    whole = log.with_suffix(".html").read_bytes()
    answer = answer_of(cli_report, [log], start_s=0, end_s=50.5)
    assert (answer["excerpt"], log.with_suffix(".html").read_bytes() == whole) == (True, True)
    with open_page(log.with_suffix(".0-50.5s.html").as_uri(), browser) as page:
        assert page.inner_text("h1") == "heater: an excerpt"
        assert page.inner_text(".verdict").startswith("From 0.0 s to 50.0 s: no limit was crossed")
        assert re.search(r"149 steps, with [1-9]\d* outside a limit", page.inner_text(".warning"))


def test_on_a_phone_all_is_legible_and_a_swipe_up_scrolls_and_one_sideways_zooms(log, browser):
    with open_page(log.with_suffix(".html").as_uri(), browser, PHONE) as page:
        cell = page.locator("td[data-column=Verdict]").bounding_box()
        assert cell["x"] + cell["width"] <= page.evaluate("document.body.scrollWidth") == 390
        assert page.evaluate(OVERLAPS, "figcaption, .legend, .xtick text, .nsewdrag") == []
        assert page.locator(".modebar-btn:visible").count() == 0
        plot = Plot(page, "too_hot")
        plot.swipe((0.25, 0.5), (0.75, 0.5))
        page.wait_for_selector(".way-back")
        assert plot.range("x") == pytest.approx([50, 150], abs=2)
        page.get_by_role("button", name="Show all").tap()
        page.wait_for_selector(".way-back", state="hidden")
        top = page.evaluate("scrollY")
        plot.swipe((0.5, 0.9), (0.6, 0.1))
        page.wait_for_function(f"scrollY > {top + 40}")
        assert plot.range("x") == pytest.approx([0, 200], abs=0.5)


def test_a_thermostats_report_has_its_budget_band_and_bill_and_marks_the_least(tmp_path, browser):
    log = make_log(tmp_path / "a.mcap", 600, load_scenario(EXAMPLES / "thermostat.toml"))
    steps = [record for record in open_log(log).records() if hasattr(record, "applied")]
    with open_page(reported(log), browser) as page:
        budget, room = Plot(page, "discomfort"), Plot(page, "temperature")
        assert budget.range("y")[0] <= 0 < 0.5 < budget.range("y")[1]
        assert (room.trace("comfort band, least")["y"][0], room.trace("comfort band")["y"][0]) == (
            22,
            23,
        )
        bill = 0.2 * sum(abs(step.applied[0]) for step in steps) / 60
        assert money(bill) in page.locator(".tiles b").all_inner_texts()
        assert Plot(page, "bill").trace("so far")["y"][-1] == pytest.approx(bill, rel=1e-3)
        [least_h] = budget.trace("least")["x"]
        assert row(page, "discomfort")[5].endswith(f"°C·h at {least_h:.2f} h")
        assert "8 h" in budget.texts(".xtick")


def test_the_what_if_page_names_the_change_and_draws_and_prices_both_runs(log, browser, tmp_path):
    other, path = tmp_path / "other.toml", tmp_path / "whatif.html"
    other.write_text(tomli_w.dumps(scenario_to_dict(with_limit(heater(), "too_hot", max=45))))
    answer = answer_of(cli_replay, [log], other, resimulate=True, page=path)
    costs = [answer[side]["cost"] for side in ("logged", "resimulated")]
    with open_page(path.as_uri(), browser) as page:
        assert page.inner_text("h1") == "What if constraint.too_hot.max = 45"
        assert row(page, "constraint.too_hot.max")[1:] == ["50", "45"]
        assert row(page, "Mean cost")[1:] == [f"{cost:.4g}" for cost in costs]
        assert f"It costs {100 * (costs[1] / costs[0] - 1):.3g}% more" in page.inner_text(
            ".verdict"
        )
        assert page.locator("td[data-column=Run]").all_inner_texts() == ["logged", "what if"]
        plot = Plot(page, "too_hot")
        names = ("logged", "limit, logged", "what if", "limit, what if")
        assert [plot.trace(name)["y"][180] for name in names] == pytest.approx(
            [50, 50, 45, 45], abs=0.5
        )


def test_a_rate_of_far_less_than_one_step_is_written_as_zero(tmp_path, browser):
    scenario = heater(39, setpoint={"sensor": 39})
    log = make_log(tmp_path / "a.mcap", 30, with_limit(scenario, "too_hot", max=39.25, risk=1e-4))
    [result] = summarise(open_log(log)).limits.results()
    assert 1e-9 < result.rate.estimate < 1e-3
    with open_page(reported(log), browser) as page:
        assert page.locator("td").all_inner_texts()[2:4] == ["0 of 30", "0%"]


def test_verify_does_not_draw_a_state_that_the_simulated_plant_lacks(tmp_path, browser):
    text = (EXAMPLES / "heater.toml").read_text("utf-8").replace("element", "hidden")
    (scenario := tmp_path / "a.toml").write_text(text, "utf-8")
    guardband("verify", scenario, "--runs=4", "--steps=5", "--jobs=1", "-o", tmp_path / "a.html")
    with open_page((tmp_path / "a.html").as_uri(), browser) as page:
        titles = page.locator("figcaption").all_inner_texts()
        assert ("sensor" in titles, "hidden" in titles) == (True, False)
        assert "no such state: hidden" in page.inner_text("main")
        assert all(tick.endswith(" °C") for tick in Plot(page, "sensor").texts(".ytick"))
