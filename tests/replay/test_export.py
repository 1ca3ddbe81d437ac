import csv
import io

import numpy as np

from guardband.runlog.arrays import load_log
from guardband.tables import read_table
from tests.runlog.making import Run, make_log, with_awkward_names
from tests.support import guardband


def test_the_csv_holds_each_number_exactly_and_is_not_overwritten(tmp_path):
    path = make_log(tmp_path / "a.mcap", 40)
    assert guardband("export", path).returncode == 0
    steps, table = load_log(path).steps, read_table(tmp_path / "a.csv", ["time_s"])
    for column, values in {
        "time_s": steps.time_s,
        "vy": steps.y[:, 3],
        "torque.command": steps.u[:, 1],
        "thrust.applied": steps.applied[:, 0],
        "wall.margin": steps.margins[:, 1],
        "floor.psi": steps.psi[:, 0],
    }.items():
        np.testing.assert_array_equal(table.numbers(column), values)
    assert "constrained" in table.text("branch")
    again = guardband("export", path)
    assert (again.returncode, "already exists" in again.stderr) == (2, True)


def test_names_and_events_stay_text_in_a_spreadsheet(tmp_path):
    with Run(tmp_path / "a.mcap", with_awkward_names("tick", "=1+1", '@a,"b"', "x")) as run:
        run.steps(10)
        run.log.event("operator", "=cmd()\nnext")

    def rows(*options):
        result = guardband("export", run.log.path, "-o", "-", *options)
        return list(csv.DictReader(io.StringIO(result.stdout)))

    steps = rows("--from", 0.25, "--to", 0.55)
    assert (steps[0]["mode"], steps[0]["fault"], steps[0]["tick.age"]) == ("auto", "0", "")
    assert [row["tick"] for row in steps] == ["3", "4", "5"]
    assert {"tick_", "'=1+1.command", '\'@a,"b".margin'} <= set(steps[0])
    assert rows("--events")[-1]["text"] == "'=cmd()\nnext"
