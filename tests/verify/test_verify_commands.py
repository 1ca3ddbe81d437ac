import json
import os
import pty
import signal
import socket
import subprocess

import psutil
import pytest

from tests.report.browser import open_page
from tests.support import GUARDBAND, SCENARIOS, guardband, wait_until

CONVERTER, PAPER = SCENARIOS / "converter.toml", SCENARIOS / "paper-quadrotor.toml"
ENDLESS = ["verify", CONVERTER, "--runs", 10**9, "--jobs", 2, "--json"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """A check that fails leaves a log."""
    monkeypatch.chdir(tmp_path)


def answer(*arguments):
    result = json.loads(guardband("verify", *arguments, "--json").stdout)
    assert result.pop("steps_per_second") > 0
    del result["seconds"], result["worst_run"]
    return result


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    # Dask serves HTTP even with no dashboard, so that is kept to loopback too.
    quiet = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", **quiet
    ) as local:
        yield local.scheduler_address


@pytest.mark.parametrize(
    "runs",
    [
        ["--may-drift", "current", "--may-drift", "voltage", "--tolerance", 0.6],
        ["--runs", 1030, "--set", "control.law=lqr"],
    ],
)
def test_a_seed_gives_one_answer_on_one_core_on_two_and_on_a_cluster(cluster, runs):
    arguments = [CONVERTER, "--steps", 20, "--seed", 3, *runs]
    alone = answer(*arguments, "--jobs", 1)
    assert alone["runs"] > 128
    assert alone["varied"]
    assert alone == answer(*arguments, "--jobs", 2) == answer(*arguments, "--cluster", cluster)


def test_a_cluster_that_is_not_there_is_bad_input():
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        for scheme, message in (("tcp", "no Dask scheduler answers"), ("x", "expected an address")):
            result = guardband("verify", CONVERTER, "--cluster", f"{scheme}://127.0.0.1:{port}")
            assert (result.returncode, message in result.stderr) == (2, True)


def test_exit_status_follows_the_verdict():
    paper = ["--set", "control.law=paper", "--set", "control.penalty=100"]
    violated = guardband("verify", PAPER, *paper)
    assert (violated.returncode, violated.stdout.count("violated")) == (1, 2)
    few = ["verify", CONVERTER, "--runs", 20]
    assert guardband(*few, "--strict").returncode == 1
    nothing = guardband("verify", CONVERTER, "--steps", 10**5, "--time-limit", 0.001)
    assert (nothing.returncode, "%" in nothing.stdout) == (1, False)
    excused = guardband(*few, "--excuse", "0:4", "--tolerance", 9)
    assert (excused.returncode, "Excused: 0 to 4 s" in excused.stdout) == (0, True)
    bad = guardband(*few, "--plant", "rocket")
    assert (bad.returncode, "simulation.plant" in bad.stderr) == (2, True)


def test_a_sweep_takes_the_worst_verdict():
    sweep = ["--sweep", "simulation.noise_scale=0.5,3", "--tolerance", 1, "--steps", 50, "--json"]
    result = guardband("verify", CONVERTER, *sweep)
    found = json.loads(result.stdout)
    assert [point["verdict"] for point in found["points"]] == ["holds", "violated"]
    assert (found["verdict"], result.returncode) == ("violated", 1)


def test_the_progress_bar_goes_to_the_terminal_and_leaves_json_alone():
    ours, theirs = pty.openpty()
    command = [*GUARDBAND, "verify", str(CONVERTER), "--runs", "50", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment)
    os.close(theirs)
    assert b"0 runs" in os.read(ours, 65536)
    os.close(ours)
    assert json.loads(result.stdout)["runs"] == 50


@pytest.fixture
def busy():
    """A check that would run for hours, and its two workers."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and its children would too.
    job = {"process_group": 0, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*GUARDBAND, *map(str, ENDLESS)], **job, **pipes) as process:
        try:
            children = psutil.Process(process.pid).children
            wait_until(lambda: sum(child.cpu_times().user > 0.1 for child in children()) == 2)
            yield process, children()
        finally:
            process.kill()


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ctrl_c_stops_the_workers_and_prints_what_there_is(busy):
    process, workers = busy
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate(timeout=30)
    assert (json.loads(output)["stopped"], errors, process.returncode) == ("interrupted", "", 1)
    assert all(map(ended, workers))


def test_workers_do_not_outlive_a_killed_command(busy):
    process, workers = busy
    process.kill()
    assert wait_until(lambda: all(map(ended, workers)))


def test_a_killed_worker_is_reported_with_the_runs_so_far(busy):
    process, workers = busy
    workers[0].kill()
    output, errors = process.communicate(timeout=30)
    assert "a worker was killed" in errors
    assert (process.returncode, json.loads(output)["stopped"]) == (1, "failed")


def test_figures_show_what_the_paper_reports(tmp_path):
    found = json.loads(guardband("figures", "--json", cwd=tmp_path).stdout)
    rates = {p["values"]["figure"]: p["limits"][0]["long_run"]["estimate"] for p in found["points"]}
    assert rates == pytest.approx({"1": 0.65, "2a": 0.2, "2b": 0.38, "3": 0.2}, abs=0.05)
    assert [point["runs"] for point in found["points"]] == [500] * 4
    assert (tmp_path / found["page"]).read_text("utf-8").count('<div class="plot"') == 19


def test_the_map_shows_violation_falling_as_the_penalty_grows(tmp_path):
    grid = ["--risks", "0.2", "--penalties", "10,100,1000", "--runs", 50, "--json"]
    points = json.loads(guardband("figures", "map", *grid, cwd=tmp_path).stdout)["points"]
    rates = [point["limits"][0]["long_run"]["estimate"] for point in points]
    assert rates[:3] == pytest.approx([0.6, 0.32, 0.2], abs=0.06)
    assert (points[3]["law"], rates[3] < 0.22) == ("default", True)
    assert (tmp_path / "violation-map.html").exists()


def test_pages_draw_in_a_browser_and_keep_names_as_text(tmp_path):
    name = "<img src=x onerror=alert(1)> [bold]%{y}"
    scenario, page = tmp_path / "odd.toml", tmp_path / "page.html"
    scenario.write_text(CONVERTER.read_text().replace('name = "current"', f'name = "{name}"'))
    check = ["verify", scenario, "--runs", 100, "--steps", 20, "-o", page]
    assert "[bold]" in guardband(*check).stdout
    with open_page(page.as_uri()) as browser:
        assert browser.locator("h2").first.inner_text() == name
        browser.wait_for_selector(".plot .js-fill", state="attached")
        assert {"mean", "limit", "risk"} <= set(browser.locator(".legendtext").all_text_contents())
        guardband(*check, "--sweep", "cost.R=1,100")
        browser.reload()
        browser.wait_for_selector(".errorbar", state="attached")
        assert browser.locator("figcaption").first.text_content() == name


def test_a_page_never_replaces_another_file(tmp_path):
    (notes := tmp_path / "notes.html").write_text("mine")
    result = guardband("verify", CONVERTER, "--runs", 10, "-o", notes)
    assert (result.returncode, notes.read_text()) == (2, "mine")
    assert "Worst step" in result.stdout
