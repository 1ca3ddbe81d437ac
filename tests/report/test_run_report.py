import json
import os
import re

import numpy as np
import pytest

from guardband.cli.report import command
from guardband.errors import InputError
from guardband.replay.summary import summarise
from guardband.report.page import write_page
from guardband.report.run import write_report
from guardband.report.words import percent, span
from guardband.runlog.reader import open_log
from guardband.runlog.writer import LogWriter, Rotation
from guardband.scenario import load_scenario
from tests.report.browser import open_page
from tests.report.scenes import house
from tests.runlog.making import Run, make_log, rewrite, with_awkward_names
from tests.support import SCENARIOS, guardband

MARKUP = (
    "<img src=x onerror=alert(1)>",
    "%{y} &amp; $x^2$",
    "</script><b>hot</b>[/red]",
    "<!--<script> {title}",
)


def figures(path):
    blocks = path.read_text().split('<script type="application/json">')[1:]
    return [json.loads(block.partition("</script>")[0]) for block in blocks]


def test_in_a_browser_the_verdict_leads_and_names_stay_text(tmp_path):
    output, input, limit, name = MARKUP
    with Run(tmp_path / "a.mcap", with_awkward_names(*MARKUP)) as run:
        run.steps(200)
        run.log.event("operator", output)
    result = guardband("report", run.log.path, env=os.environ | {"COLUMNS": "200"})
    assert (result.returncode, limit in result.stdout) == (0, True)
    with open_page((tmp_path / "a.html").as_uri()) as page:
        assert page.title() == page.inner_text("h1") == name
        assert page.inner_text("main > :first-child").startswith("No limit was crossed")
        assert {limit, output} <= set(page.locator("td").all_inner_texts())
        assert {limit, output, input} <= set(page.locator("figcaption").all_text_contents())
        assert page.locator("main img, td b").count() == 0
        assert page.locator(".plot").count() == page.locator(".js-plotly-plot").count() == 11


def test_thinning_hides_no_violation_however_small(tmp_path, monkeypatch):
    monkeypatch.setattr("guardband.replay.summary.MAX_BUCKETS", 50)

    def only_two(record):
        if record["type"] == "step":
            record["margins"] = [-1e-12 if record["tick"] in (777, 2999) else 20.0]

    source = rewrite(make_log(tmp_path / "a.mcap", 3000, "heater"), tmp_path / "b.mcap", only_two)
    summary = summarise(open_log(source))
    write_report(summary, tmp_path / "a.html")
    assert summary.stride == 64
    for figure in figures(tmp_path / "a.html")[:2]:
        assert len(figure["layout"]["meta"]["x"]) == 47
        [crossed] = [trace for trace in figure["data"] if trace["name"] == "crossed"]
        np.testing.assert_allclose(crossed["x"], [76.8, 294.4])


def test_a_page_with_every_bucket_full_is_under_10_mb(tmp_path):
    summary = summarise(open_log(make_log(tmp_path / "a.mcap", 7990, "paper-quadrotor")))
    write_report(summary, tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 9e6


def test_a_stretch_of_a_damaged_log_is_reported_as_such(tmp_path):
    path = make_log(tmp_path / "a.mcap", 300, "motor")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    page = tmp_path / "b.html"
    answer = json.loads(
        guardband("report", path, "-o", page, "--from=1", "--to=2.95", "--json").stdout
    )
    assert (answer["steps"], answer["complete"], len(answer["limits"])) == (20, False, 3)
    assert "The log is incomplete" in page.read_text()


@pytest.mark.parametrize("steps", [0, 1, 30])
def test_a_recording_has_a_report_too(tmp_path, steps):
    with LogWriter(
        tmp_path / "a.mcap", load_scenario(SCENARIOS / "heater.toml"), purpose="record"
    ) as log:
        for tick in range(steps):
            log.step(tick, [20.0 + tick], [50.0], None, mode="record")
    write_report(summarise(open_log(log.path)), tmp_path / "a.html")
    titles = re.findall("<figcaption>(.*?)<", (tmp_path / "a.html").read_text())
    assert ({"temperature", "power"} <= set(titles)) == bool(steps)


def test_a_page_replaces_a_page_but_no_other_file(tmp_path):
    log = make_log(tmp_path / "a.mcap", 1)
    with pytest.raises(InputError, match="not a guardband page"):
        write_page(log, "title", [])
    for title in ("one", "two"):
        write_page(tmp_path / "a.html", title, [])
    assert "<h1>two</h1>" in (tmp_path / "a.html").read_text()


def test_numbers_read_plainly():
    shares = [0, 1e-6, 0.04567, 0.05000000000000003, 0.1, 1]
    assert list(map(percent, shares)) == ["0%", "0.0001%", "4.57%", "5%", "10%", "100%"]
    assert list(map(span, [5e-5, 0.25, 90, 600, 86400])) == [
        "50 µs",
        "250 ms",
        "90 s",
        "10 min",
        "24 h",
    ]


def test_one_file_of_a_run_is_an_excerpt_and_leaves_the_whole_report_alone(tmp_path):
    log = make_log(tmp_path / "a.mcap", 300, "heater", rotation=Rotation(max_mb=0.01))
    command([log], alone=True)
    assert [page.name for page in tmp_path.glob("*.html")] == ["a.part.html"]
    assert "The run has other files" in (tmp_path / "a.part.html").read_text()


def test_a_priced_run_has_its_bill_and_its_dear_hours(tmp_path):
    with Run(tmp_path / "a.mcap", house()) as run:
        run.steps(21, manual=[2.0])
    summary = summarise(open_log(run.log.path))
    write_report(summary, tmp_path / "a.html")
    assert summary.bill == pytest.approx(2 * (4 * 0.1 + 1 * 0.5))
    assert "<b>1.80</b>on the bill" in (tmp_path / "a.html").read_text()
    comfort, *others = figures(tmp_path / "a.html")
    [heat] = [figure["data"] for figure in others if "yaxis2" in figure["layout"]]
    assert (heat[1]["name"], heat[-1]["yaxis"], heat[-1]["y"][15:17]) == (
        "applied",
        "y2",
        [0.1, 0.5],
    )
    [dear] = comfort["layout"]["shapes"]
    assert ((dear["x0"], dear["x1"]), comfort["data"][0]["y"][7:9]) == ((4, 5.25), [16, 20])


def test_an_input_limit_far_from_the_input_is_not_drawn(tmp_path):
    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(3, manual=[10.0])
    write_report(summarise(open_log(run.log.path)), tmp_path / "a.html")
    traces = [trace for figure in figures(tmp_path / "a.html") for trace in figure["data"]]
    assert [t["y"] for t in traces if t.get("name") == "input limit"] == [[0, 0, None]]
