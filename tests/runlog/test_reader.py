import random
import shutil
import struct

import numpy as np
import pytest
import zstandard
from mcap.data_stream import RecordBuilder
from mcap.records import Chunk, Header
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from guardband.errors import InputError
from guardband.replay.export import export_steps
from guardband.replay.playback import Playback
from guardband.replay.recompute import replay
from guardband.replay.summary import summarise
from guardband.report.run import report_parts
from guardband.runlog import arrays, naming
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import is_log, open_log
from guardband.runlog.writer import Rotation
from guardband.scenario import with_limit
from tests.runlog.making import Run, make_log, rewrite
from tests.support import wait_until


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Run(tmp_path_factory.mktemp("small") / "a.mcap", "heater") as run:
        run.steps(25)
        run.log.event("operator", "lowered the limit")
        run.change(with_limit(run.controller.scenario, "too_hot", max=45))
        run.steps(1, missed=2, age=[1.0])
        run.reset(7)
        run.steps(14)
    return run.log.path


@pytest.fixture
def rotated(tmp_path):
    with Run(tmp_path / "a.mcap", "heater", rotation=Rotation(max_mb=0.01)) as run:
        wait_until(lambda: run.steps(20) or naming.part_path(run.log.path, 3).exists())
        run.steps(20)
    return naming.set_files(run.log.path)


def test_arrays_hold_each_step_whatever_the_block_size(small, monkeypatch):
    whole = load_log(small)
    steps = whole.steps
    assert steps.tick.tolist() == [*range(25), 27, *range(7, 21)]
    assert np.flatnonzero(~steps.follows).tolist() == [0, 25, 26]
    assert (steps.estimate.shape, steps.margins.shape) == ((40, 2), (40, 1))
    np.testing.assert_array_equal(steps.applied[1:], steps.sent[:-1])
    assert np.flatnonzero(np.isfinite(steps.age)).tolist() == [25]
    assert (whole.limit_names, whole.complete) == (["too_hot"], True)
    monkeypatch.setattr(arrays, "BLOCK_STEPS", 3)
    again = load_log(small)
    assert again.events == whole.events
    for name, column in vars(steps).items():
        np.testing.assert_array_equal(getattr(again.steps, name), column)


def test_a_set_is_ordered_by_its_headers_and_not_by_names(rotated, tmp_path):
    whole = load_log(rotated[0]).steps.tick
    renamed = [path.rename(tmp_path / f"{99 - n}.mcap") for n, path in enumerate(rotated)]
    for paths in (tmp_path, sorted(renamed), renamed + renamed):
        np.testing.assert_array_equal(load_log(paths).steps.tick, whole)


@pytest.mark.parametrize("harm", ["delete", "empty", "cut", "overwrite"])
def test_a_gap_in_a_set_is_reported_and_the_rest_replays(rotated, harm):
    last_tick, data = load_log(rotated[0]).steps.tick[-1], rotated[1].read_bytes()
    left = {"empty": b"", "cut": data[: len(data) // 2], "overwrite": b"junk" * 9}
    if harm == "delete":
        rotated[1].unlink()
    else:
        rotated[1].write_bytes(left[harm])
    result = replay(open_log(rotated[0]))
    assert (result.mismatches, result.complete) == (0, False)
    assert load_log(rotated[0]).steps.tick[-1] == last_tick


def test_a_set_that_lacks_its_last_file_is_incomplete_unless_a_file_is_read_alone(rotated):
    rotated[-1].unlink()
    assert "goes on in a file" in replay(open_log(rotated[0])).problems[0]
    assert replay(open_log(rotated[0], alone=True)).complete
    assert replay(open_log(rotated[1])).complete


def test_files_of_two_runs_or_two_copies_are_refused(small, tmp_path):
    with pytest.raises(InputError, match="different runs"):
        open_log([small, make_log(tmp_path / "b.mcap", 1)])
    with pytest.raises(InputError, match="same part"):
        open_log([small, shutil.copy(small, tmp_path / "c.mcap")])


def test_what_is_no_log_is_refused_by_name(tmp_path):
    (tmp_path / "text").write_text("time,y\n0,1\n")
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    with (tmp_path / "foreign").open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start()
        writer.add_message(writer.register_channel("/a", "json", 0), 0, b'{"a": 1}', 0)
        writer.finish()
    for name, cause in {
        "text": "not a guardband log",
        "empty": "no record can be read",
        "folder": "holds no .mcap",
        "foreign": "does not begin as a guardband log",
        "absent": "No such file",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            open_log(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir() if is_log(path)] == ["foreign"]


def test_a_newer_format_is_refused_but_new_fields_are_not(small, tmp_path):
    def newer(record):
        if record["type"] == "header":
            record.update(format=2, scenario="in some new shape")

    with pytest.raises(InputError, match="reads log format 1, got 2; a newer format needs"):
        open_log(rewrite(small, tmp_path / "a.mcap", newer))
    extended = rewrite(small, tmp_path / "b.mcap", lambda record: record.update(novelty=1))
    assert load_log(extended).complete


def test_a_size_that_a_file_merely_claims_is_not_believed(tmp_path):
    frame = zstandard.compress(b"x")
    # The frame's own header claims a terabyte.
    frame = frame[:4] + b"\xe0" + struct.pack("<Q", 10**12) + frame[6:]
    builder = RecordBuilder()
    Header("", "").write(builder)
    Chunk("zstd", frame, 0, 0, 0, 1).write(builder)
    for data in (builder.end(), struct.pack("<BQ", 1, 2**40)):
        (tmp_path / "a.mcap").write_bytes(MCAP0_MAGIC + data)
        with pytest.raises(InputError, match="over 256 MB"):
            open_log(tmp_path / "a.mcap")


def damaged(data, rng):
    at, size = rng.randrange(len(data)), rng.choice([1, 1, 4, 200, 3000])
    return rng.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + rng.randbytes(size) + data[at + size :],
            data[:at] + bytes(size) + data[at + size :],
            data[:at] + data[at + size :],
            data[:at] + rng.randbytes(size) + data[at:],
        ]
    )


def test_fuzzed_bytes_give_a_clear_error_or_a_true_prefix(small, tmp_path, fuzz_cases):
    rng, data, truth = random.Random(1), small.read_bytes(), load_log(small).steps.y
    partial = 0
    for _ in range(10 * fuzz_cases):
        (tmp_path / "a.mcap").write_bytes(damaged(data, rng))
        try:
            log = load_log(tmp_path / "a.mcap")
        except InputError:
            continue
        np.testing.assert_array_equal(log.steps.y, truth[: len(log.steps)])
        assert len(log.steps) == len(truth) or not log.complete
        partial += 0 < len(log.steps) < len(truth)
    assert partial > fuzz_cases


def test_a_chunk_hidden_by_damage_to_its_frame_is_noticed(small, tmp_path):
    data, offset, chunks = bytearray(small.read_bytes()), len(MCAP0_MAGIC), []
    while data[offset] != 0x0F:
        chunks += [offset] * (data[offset] == 0x06)
        offset += 9 + struct.unpack_from("<Q", data, offset + 1)[0]
    data[chunks[2]] = 0x07
    (tmp_path / "a.mcap").write_bytes(data)
    log = load_log(tmp_path / "a.mcap")
    assert not log.complete
    assert log.steps.tick.tolist() == list(range(len(log.steps)))


ODD = [
    None,
    -1,
    0,
    2**61,
    2**70,
    1e308,
    -1e308,
    "",
    "x",
    [],
    [None],
    [1e308],
    [[]],
    [1, 2, 3],
    {},
    True,
]


@pytest.mark.filterwarnings("error")
def test_fuzzed_records_give_only_clear_errors(small, tmp_path, fuzz_cases):
    rng = random.Random(2)

    def spoil(record):
        if record["type"] == kind and rng.random() < (0.1 if kind == "step" else 1):
            holder = record
            key = rng.choice(list(holder))
            while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8:
                holder = holder[key]
                key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            holder[key] = rng.choice(ODD)

    def export(log):
        with (tmp_path / "a.csv").open("w") as file:
            export_steps(log, file, 0, np.inf)

    uses = [
        replay,
        export,
        lambda log: report_parts(summarise(log)),
        lambda log: Playback(log).read(50),
    ]
    worked = 0
    for _ in range(fuzz_cases):
        kind = rng.choice(["header", "checkpoint", "step", "step", "change", "reset", "end"])
        path = rewrite(small, tmp_path / "a.mcap", spoil)
        for use in uses:
            try:
                use(open_log(path))
                worked += 1
            except InputError:
                pass
    assert worked > fuzz_cases
