import json

import pytest
from mcap.reader import make_reader

from guardband.errors import InputError
from guardband.replay.recompute import replay
from guardband.runlog.mend import mend
from guardband.runlog.reader import open_log
from tests.runlog.making import Run, make_log
from tests.support import guardband


def indexed(path):
    """As a tool that seeks reads it."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().chunk_indexes
        found = reader.iter_messages(log_time_order=False)
        return [(s.data, c.topic, m.log_time, m.sequence, m.data) for s, c, m in found]


@pytest.mark.parametrize("tail", [b"", bytes(4096), b"\x06" + b"\xff" * 99])
def test_a_log_cut_anywhere_is_mended_to_a_true_prefix(tmp_path, tail):
    whole = make_log(tmp_path / "whole.mcap", 100, "heater")
    data, messages = whole.read_bytes(), indexed(whole)
    for size in range(len(data) // 3, len(data) - 8, len(data) // 11):
        path = tmp_path / f"{size}.mcap"
        path.write_bytes(data[:size] + tail)
        before = replay(open_log(path))
        mended = mend(path)
        assert mended.original.read_bytes() == data[:size] + tail
        assert indexed(path) == messages[: mended.records]
        after = replay(open_log(path))
        assert (after.steps, after.mismatches) == (before.steps, 0)
        assert after.complete == (mended.records == len(messages))
        assert mend(path).original is None


def test_an_open_log_is_left_alone(tmp_path):
    with Run(tmp_path / "a.mcap", "heater"), pytest.raises(InputError, match="still being written"):
        mend(tmp_path / "a.mcap")


def test_the_command_mends_what_it_can_of_a_folder(tmp_path):
    data = make_log(tmp_path / "c.mcap", 100, "heater").read_bytes()
    (tmp_path / "a.mcap").write_bytes(data[:20])
    (tmp_path / "b.mcap").write_bytes(data[: len(data) // 2])
    result = guardband("mend", tmp_path, "--json")
    assert (result.returncode, "a.mcap: no record can be read" in result.stderr) == (2, True)
    originals = [each["original"] for each in json.loads(result.stdout)["files"]]
    assert originals == [str(tmp_path / "b.mcap.cut"), None]
    assert indexed(tmp_path / "b.mcap")
