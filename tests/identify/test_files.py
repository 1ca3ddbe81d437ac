"""Recordings in the forms that loggers, home automation and historians save."""

import json

import numpy as np
import pytest

from guardband.errors import InputError
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.scenario import load_scenario
from tests.identify.fits import FILES
from tests.identify.plants import lags, single
from tests.support import guardband


@pytest.fixture
def read(tmp_path):
    def from_text(text, *columns, **options):
        (tmp_path / "data.csv").write_text(text)
        return read_recording(tmp_path / "data.csv", Columns(*columns, **options))

    return from_text


def assert_first_order(recording, gain, lag_s):
    response = identify(recording).outputs[0].response
    assert response.gain[0] == pytest.approx(gain, rel=0.05)
    assert response.time_constants_s[0] == pytest.approx(lag_s, rel=0.1)


@pytest.mark.parametrize(
    ("name", "columns", "gain", "lag_s"),
    [
        ("no-header.csv", Columns("1", ["2"], ["3"]), 2, 20),
        ("no-time-column.csv", Columns(None, ["u"], ["y"], period_s=1), 2, 20),
        ("long-format.csv", Columns("last_changed", ["switch.heater"], ["sensor.room"]), 5, 1200),
        ("text-states.csv", Columns("time", ["heater"], ["room"]), 5, 1200),
    ],
)
def test_files_as_they_are_saved(name, columns, gain, lag_s):
    assert_first_order(read_recording(FILES / name, columns), gain, lag_s)


def test_a_real_step_test_with_no_header(reference_data):
    path = reference_data / "tclab" / "apm_step_noheader.csv"
    assert_first_order(read_recording(path, Columns("1", ["2"], ["3"])), 0.36, 136)


def test_a_comma_in_an_unused_column_changes_nothing():
    columns = Columns("time", ["power"], ["temperature"])
    found = identify(read_recording(FILES / "unused-column.csv", columns))
    assert found.gain[0, 0] == pytest.approx(0.501, rel=0.01)


def test_the_options_reach_the_reader_and_numbers_name_the_signals(tmp_path):
    rows = (FILES / "text-states.csv").read_text().replace("on,", "Heating,").splitlines()[1:]
    (tmp_path / "data.csv").write_text("\n".join(rows))
    words = "identify data.csv --period 60 --input 2 --output 4 --state heating=1000 --max 4=22"
    result = guardband(*words.split(), "-o", "room.toml", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["gain"] == [[pytest.approx(0.005, rel=0.05)]]
    assert load_scenario(tmp_path / "room.toml").constraint[0].terms == {"4": 1}


@pytest.mark.parametrize(
    ("title", "start", "unit", "said"),
    [
        ("Timestamp", 0, None, "in seconds. If it is not, pass --time-unit"),
        ("Timestamp", 1_700_000_000_000, None, "in milliseconds"),
        ("Timestamp", 0, "ms", None),
        ("millis", 0, None, None),
    ],
)
def test_an_assumed_unit_of_time_is_said(read, title, start, unit, said):
    text = f"{title},u,y\n{start},0,1\n{start + 20},1,2\n"
    notes = read(text, title, ["u"], ["y"], unit).notes
    assert said in notes[0] if said else not notes


HISTORIAN = """Tag;Time (s);Quality;Value
T;30;Good;1.250
other;0;Good;1,2
valve;20;Good;OPEN
T;0;Good;1.000
valve;10;Good;closed
T;10;Good;1.125
T;40;Bad;unavailable
"""


def test_a_long_file_holds_its_inputs_and_not_its_outputs(read):
    recording = read(HISTORIAN, "time", ["valve"], ["T"])
    assert recording.time_s.tolist() == [10, 20, 30, 40]
    assert recording.u[:, 0].tolist() == [0, 1, 1, 1]
    np.testing.assert_array_equal(recording.y[:, 0], [1.125, np.nan, 1.25, np.nan])
    renamed = read(HISTORIAN.replace("Value", "PV"), "time", ["valve"], ["T"], value="pv")
    np.testing.assert_array_equal(renamed.y, recording.y)


def test_entities_that_report_only_changes_each_on_its_own_clock(read):
    t, u, y = single([2], lags(200), rows=9000, hold=900, noise=0).record()
    y = y.round(1)
    rows = [f"u,{t[k]},{u[k, 0]}" for k in np.flatnonzero(np.diff(u[:, 0], prepend=9))]
    for name, late in (("y", 0.001), ("twin", 0.002)):
        moved = 5 * np.flatnonzero(np.diff(y[::5, 0], prepend=9))
        rows += [f"{name},{t[k] + late},{y[k, 0]}" for k in moved]
    recording = read("\n".join(["id,t,x", *rows]), "t", ["u"], ["y", "twin"])
    assert identify(recording).gain[:, 0] == pytest.approx([2, 2], rel=0.05)


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (HISTORIAN, Columns("time", ["valve"], ["TT"]), 'unknown entity "TT"; did you mean "T"'),
        (HISTORIAN, Columns("time", ["valve"], ["valve"]), "given twice"),
        (HISTORIAN, Columns(None, ["valve"], ["T"], period_s=1), "needs --time"),
        (HISTORIAN.replace("Value", "PV"), Columns("time", ["valve"], ["T"]), "with --value"),
        ("t,u,y\n0,idle,2\n", Columns("t", ["u"], ["y"]), "line 2.*--state WORD=NUMBER"),
        ("t,u,y\n0,1,2\n", Columns("t", ["u"], ["2"]), "given twice"),
        ("t,u,y\n0,1,2\n", Columns("t", ["u"], ["yy"]), 'unknown column "yy"'),
        ("t,u,y\n0,1,2\n", Columns("t", ["u"], ["y"], period_s=1), "either --time or --period"),
        ("u,y\n1,2\n", Columns(None, ["u"], ["y"], period_s=0), "expected seconds above 0"),
        ("0,1,2\n", Columns("0", ["1"], ["2"]), "number from 1 to 3"),
    ],
)
def test_what_is_in_doubt_is_asked(tmp_path, text, columns, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "data.csv", columns)
