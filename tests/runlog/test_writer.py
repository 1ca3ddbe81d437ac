import json
import math
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader

from guardband import __version__
from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.runlog import naming, sink, writer
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.runlog.writer import LogWriter, Rotation
from guardband.scenario import load_scenario, with_limit
from tests.runlog.making import Run, make_log
from tests.support import SCENARIOS, wait_until

HEATER = load_scenario(SCENARIOS / "heater.toml")


class Disk:
    """Stands in for the sink's `os`, so that a test can stall or fill the disk."""

    fsync = staticmethod(os.fsync)

    def __init__(self):
        self.moving, self.room = threading.Event(), math.inf
        self.moving.set()

    def write(self, descriptor, data):
        self.moving.wait()
        if self.room <= 0:
            raise OSError(28, os.strerror(28))
        size = min(len(data), self.room)
        self.room -= size
        return os.write(descriptor, data[:size])


@pytest.fixture
def disk(monkeypatch):
    fake = Disk()
    monkeypatch.setattr(sink, "os", fake)
    monkeypatch.setattr(sink, "RETRY_S", 0.005)
    yield fake
    fake.moving.set()


def rotate_until(run, files):
    def done():
        run.steps(20)
        # Retention may have deleted that very file already.
        later = set(naming.set_files(run.log.path)) - {run.log.path}
        return any(path >= naming.part_path(run.log.path, files - 1) for path in later)

    wait_until(done)


def test_the_mcap_library_reads_a_log_with_and_without_seeking(tmp_path):
    path = make_log(tmp_path / "a.mcap", 50)
    for reader in (make_reader, NonSeekingReader):
        with path.open("rb") as file:
            found = list(reader(file, validate_crcs=True).iter_messages(log_time_order=False))
        topics = [channel.topic for _, channel, _ in found if channel.topic != "/event"]
        assert topics == ["/header", "/checkpoint", *["/step"] * 50, "/end"]
    header = json.loads(found[0][2].data)
    assert (header["format"], header["version"]) == (1, __version__)
    assert header["scenario"]["name"] == "planar-quadrotor"
    assert header["gains"]
    assert {(s.encoding, c.message_encoding) for s, c, _ in found} == {("jsonschema", "json")}


def test_schemas_name_every_field_in_the_subset_that_foxglove_parses(tmp_path):
    def check(schema):
        assert set(schema) <= {"type", "items", "properties"}
        if schema["type"] == "object":
            return all(map(check, schema["properties"].values()))
        if schema["type"] == "array":
            return check(schema["items"])
        return schema["type"] in ("number", "integer", "string", "boolean")

    with make_log(tmp_path / "a.mcap", 2).open("rb") as file:
        for schema, _, message in make_reader(file).iter_messages():
            assert check(json.loads(schema.data))
            assert set(json.loads(schema.data)["properties"]) == set(json.loads(message.data))


def test_floats_come_back_exactly_and_what_is_not_finite_as_nan(tmp_path):
    values = [0.1 + 0.2, 5e-324, -1.7976931348623157e308, math.nan, math.inf]
    with LogWriter(tmp_path / "a.mcap", HEATER) as log:
        for tick, value in enumerate(values):
            log.step(tick, [value], None, None)
        log.event("link", "a path with \udcff in it")
    loaded = load_log(log.path)
    np.testing.assert_array_equal(loaded.steps.y[:, 0], [*values[:4], math.nan])
    assert loaded.events[0].text == "a path with \\udcff in it"


@pytest.mark.parametrize("existing", ["a.mcap", "a.000003.mcap"])
def test_nothing_is_overwritten(tmp_path, existing):
    (tmp_path / existing).write_text("precious")
    with pytest.raises(InputError, match="never overwritten"):
        LogWriter(tmp_path / "a.mcap", HEATER)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_folder_gets_a_new_name_for_each_run_whatever_the_scenario_is_called(tmp_path):
    scenario = type(HEATER)(HEATER.model, name="../../b c")
    for _ in range(3):
        LogWriter(tmp_path, scenario).close()
    assert len(list(tmp_path.glob("b_c-*.mcap"))) == 3


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"file.*[Nn]ot a (directory|folder)"):
        LogWriter(tmp_path / "file" / "a.mcap", HEATER)


@pytest.mark.parametrize("rotation", [Rotation(max_mb=0.02), Rotation(every_s=0.02)])
def test_rotation_loses_nothing_and_each_file_replays_alone(tmp_path, rotation):
    with Run(tmp_path / "a.mcap", rotation=rotation) as run:
        run.steps(30)
        run.change(with_limit(run.controller.scenario, "floor", min=0.2))
        rotate_until(run, 4)
    whole = replay(open_log(tmp_path / "a.mcap"))
    assert (whole.steps, whole.mismatches, whole.complete) == (run.tick, 0, True)
    parts = [replay(open_log(path, alone=True)) for path in tmp_path.iterdir()]
    assert len(parts) == whole.files >= 4
    assert sum(part.steps for part in parts) == run.tick
    assert all(part.complete and not part.mismatches for part in parts)
    assert load_log(tmp_path).steps.follows[1:].all()


@pytest.mark.parametrize("keep", [{"keep_files": 2}, {"keep_mb": 0.001}])
def test_retention_deletes_only_this_scenarios_oldest_logs(tmp_path, keep):
    earlier = make_log(tmp_path, 5, "heater")
    others = [make_log(tmp_path, 5, "motor"), make_log(tmp_path / "heater.mcap", 5, "heater")]
    with Run(tmp_path, "heater", rotation=Rotation(max_mb=0.01, **keep)) as run:
        rotate_until(run, 4)
    assert not earlier.exists()
    assert all(path.exists() for path in others)
    assert len(naming.set_files(run.log.path)) == keep.get("keep_files", 1)
    left = replay(open_log(run.log.path))
    assert left.mismatches == 0
    assert ["files missing from the set before it" in text for text in left.problems] == [True]


def test_retention_spares_a_log_that_another_run_has_open(tmp_path):
    rotation = Rotation(keep_files=1)
    with Run(tmp_path, "heater", rotation=rotation) as first:
        wait_until(lambda: first.log.path.stat().st_size)
        second = make_log(tmp_path, 0, "heater", rotation=rotation)
        first.steps(5)
    assert replay(open_log(first.log.path)).steps == 5
    third = make_log(tmp_path, 0, "heater", rotation=rotation)
    assert list(tmp_path.iterdir()) == [third] != [second]


def test_a_power_cut_takes_only_what_came_since_the_last_sync(tmp_path, disk, monkeypatch):
    assert writer.FLUSH_S + sink.SYNC_S + writer.FLUSH_S < 4
    monkeypatch.setattr(sink, "SYNC_S", 0.05)
    path, after_cut = tmp_path / "a.mcap", tmp_path / "cut.mcap"
    synced = []
    disk.fsync = lambda _: synced.append(path.read_bytes())

    def survivors():
        # What had not been synced may come back as zeros.
        after_cut.write_bytes(synced[-1] + bytes(4096))
        return len(load_log(after_cut).steps)

    with Run(path, "heater") as run:
        run.steps(33)
        wait_until(lambda: synced and survivors() == 33)


@pytest.mark.parametrize("bad", [{"every_s": 0}, {"max_mb": math.nan}, {"keep_files": -1}])
def test_a_senseless_rotation_is_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Rotation(**bad)


@pytest.mark.parametrize("fault", ["stall", "fill"])
def test_a_bad_disk_costs_counted_records_and_replay_recovers(tmp_path, disk, fault):
    with Run(tmp_path / "a.mcap", queue_bytes=50_000) as run:
        run.log.lockstep = False
        run.steps(10)
        if fault == "stall":
            disk.moving.clear()
        else:
            disk.room = 100
        # These return although the disk does not.
        run.steps(400)
        run.change(with_limit(run.controller.scenario, "floor", min=0.3))
        wait_until(lambda: run.steps(1) or run.log.error)
        assert run.log.dropped > 200
        disk.moving.set()
        disk.room = math.inf
        wait_until(lambda: run.steps(1) or not run.log.error)
        run.steps(20)
    log = open_log(run.log.path)
    result = replay(log)
    assert (result.mismatches, result.complete, result.dropped) == (0, False, run.log.dropped)
    assert "were dropped" in result.problems[0]
    steps = load_log(run.log.path).steps
    assert steps.tick[-1] == run.tick - 1
    assert 0 < run.tick - len(steps) <= run.log.dropped


@pytest.mark.parametrize("fault", ["stall", "fill"])
def test_closing_gives_up_on_a_dead_disk_and_counts_the_loss(tmp_path, disk, monkeypatch, fault):
    monkeypatch.setattr(writer, "PATIENCE_S", 0.05)
    disk.room = 0
    if fault == "stall":
        disk.moving.clear()
    with LogWriter(tmp_path / "a.mcap", HEATER) as log:
        for tick in range(7):
            log.step(tick, [1.0], None, None)
    assert log.dropped == 1 + 7


def test_a_run_starts_on_a_disk_too_full_for_a_new_file(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(sink, "FileIO", refuse)
    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(5)
        assert "No space left" in wait_until(lambda: run.log.error)
        monkeypatch.undo()
    result = replay(open_log(run.log.path))
    assert (result.steps, result.complete) == (5, True)


def test_lock_step_waits_for_the_writer_rather_than_drop(tmp_path):
    with LogWriter(tmp_path / "a.mcap", HEATER, queue_bytes=400_000) as log:
        log.lockstep = True
        for tick in range(0, 20_000, 2):
            log.step(tick, [1.0], None, None, missed=1)
    steps = load_log(log.path).steps
    assert (len(steps), log.dropped) == (10_000, 0)
    np.testing.assert_allclose(np.diff(steps.time_s), 0.2, atol=2e-6)


def test_a_wall_clock_step_does_not_reach_the_log(tmp_path, monkeypatch):
    with LogWriter(tmp_path / "a.mcap", HEATER) as log:
        monkeypatch.setattr(time, "time_ns", lambda: 0)
        monkeypatch.setattr(time, "time", lambda: 0.0)
        log.step(0, [1.0], None, None)
    with log.path.open("rb") as file:
        stamps = [m.log_time for *_, m in make_reader(file).iter_messages(log_time_order=False)]
    assert stamps == sorted(stamps)


CHILD = """
import sys
from tests.runlog.making import Run
run = Run(sys.argv[1], "heater")
run.steps(int(sys.argv[2]))
print(run.log.error, flush=True)
sys.stdin.readline()
"""


def child(path, steps, **options):
    command = [sys.executable, "-c", CHILD, path, str(steps)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=SCENARIOS.parents[2], **pipes, **options)


def test_a_killed_writer_leaves_a_log_that_replays_and_says_it_is_incomplete(tmp_path):
    assert writer.FLUSH_S + writer.NAP_S < 1
    path = tmp_path / "a.mcap"
    with child(path, 33) as process:
        process.stdout.readline()
        # No further record comes to push these out, so it is the clock that flushes them.
        wait_until(lambda: path.stat().st_size and len(load_log(path).steps) == 33)
        process.send_signal(signal.SIGKILL)
    result = replay(open_log(path))
    assert (result.steps, result.mismatches, result.complete) == (33, 0, False)
    assert "killed" in result.problems[0]


def test_a_write_that_the_kernel_refuses_is_shown_and_leaves_a_readable_log(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    with child(tmp_path / "a.mcap", 4000, preexec_fn=limit) as process:
        assert "File too large" in process.stdout.readline()
    result = replay(open_log(tmp_path / "a.mcap"))
    assert (result.mismatches, result.complete) == (0, False)
    assert result.steps > 50
