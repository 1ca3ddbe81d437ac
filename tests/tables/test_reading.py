import io
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardband.errors import InputError
from guardband.tables import read_table, reading, write_table

PLAIN = "Time,Heater 1,Temp (°C)\n0,0,21.5\n1.5,50,-3.25\n3,50,1200.125\n"
SEMICOLONS = "Time;Heater 1;Temp (°C)\n0;0;21,5\n1,5;50;-3,25\n3;50;1200,125\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, columns=(), encoding="utf-8", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return read_table(path, columns, **options)

    return from_text


SAME = {
    "plain": PLAIN,
    "CR LF": PLAIN.replace("\n", "\r\n"),
    "CR CR LF": PLAIN.replace("\n", "\r\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "decimal commas": SEMICOLONS,
    "points between thousands": SEMICOLONS.replace("1200", "1.200"),
    "spaces between thousands": SEMICOLONS.replace("1200", "1\u202f200"),
    "commas between thousands": PLAIN.replace("1200.125", '"1,200.125"'),
    "quoted decimal commas": '"' + SEMICOLONS.replace(";", '","').replace("\n", '"\n"')[:-1],
    "typographic minus": PLAIN.replace("-", "−"),
    "title rows": "Heater test, by the window\nTime,12:00\n\n" + PLAIN,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "units row": PLAIN.replace("\n", "\n[s],%,°C\n", 1),
    "blank rows": PLAIN.replace("\n", "\n\n  \n,,\n"),
    "comments": "# " + PLAIN.replace("\n", "\n# restarted, once\n"),
    "header repeated": PLAIN.replace("\n3", "\nTime,Heater 1,Temp (°C)\n3"),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "totals": PLAIN + "Total,100,1218.375\n",
    "code fence": f"```csv\n{PLAIN}```\n",
    "case and spaces": PLAIN.replace("Time,Heater 1", " TIME , heater_1 "),
    "aligned by spaces": "# time heater_1 temp\n  0   0\t21.5\n1.5  50  -3.25\n3 50 1200.125 \n",
    "text with a line break": PLAIN.replace("C)", "C),Note").replace("21.5", '21.5,"a,\nb"'),
}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_gives_the_same_numbers(read, form):
    table = read(SAME[form], ["time", "heater 1", "temp"])
    assert table.seconds("time").tolist() == [0, 1.5, 3]
    assert table.numbers("heater 1").tolist() == [0, 50, 50]
    assert table.numbers("temp").tolist() == [21.5, -3.25, 1200.125]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(PLAIN, encoding=encoding).names == ["Time", "Heater 1", "Temp (°C)"]


def test_the_header_is_found_without_names_to_look_for(read):
    assert read("A test of the heater\n\n" + SEMICOLONS).names == ["Time", "Heater 1", "Temp (°C)"]


def test_an_exact_name_beats_a_loose_one(read):
    table = read("t,T,T (F)\n1,2,3\n")
    assert [table.numbers(name)[0] for name in ("t", "T", "t(f)")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "decimal", "values"),
    [
        ("a;b\n1.234;0,5\n2.500;1\n", None, [1234, 2500]),
        ("a;b\n1,234;0,5\n", None, [1.234]),
        ('a,b\n"1,234",0.5\n', None, [1234]),
        ("a;b\n0.000;0,5\n1.002;1\n", None, [0, 1.002]),
        ("a;b\n1,234;1\n", ",", [1.234]),
        ("a;b\n1,234;1\n", ".", [1234]),
        ('a,b\n"1.234","0,5"\n', None, [1234]),
        ('a,b\n1.234,"0,5"\n', None, [1.234]),
        ("a;b;unused\n1.234;1;0,5\n", None, [1.234]),
    ],
)
def test_a_lone_separator_is_read_as_the_other_used_columns_have_it(read, text, decimal, values):
    assert read(text, ["a", "b"], decimal=decimal).numbers("a").tolist() == values


def test_an_unused_column_does_not_settle_a_comma(read):
    with pytest.raises(InputError, match="may mark decimals or thousands"):
        read("a;unused\n1,234;0.5\n", ["a"]).numbers("a")


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("form", [form for form in SAME if "line break" not in form])
def test_columns_by_number_with_or_without_a_header(read, form, header):
    lines = SAME[form].splitlines(keepends=True)
    kept = [line for line in lines if header or "eater 1" not in line.replace("_", " ")]
    table = read("".join(kept), ["1", "2", "3"])
    assert table.numbers("1").tolist() == [0, 1.5, 3]
    assert table.numbers("3").tolist() == [21.5, -3.25, 1200.125]


def test_no_row_of_data_is_taken_for_a_header(read):
    table = read("0,off,5\n1,2,3\nn/a,n/a,n/a\n2,on,6\n", ["1", "2", "3"])
    np.testing.assert_array_equal(table.numbers("2", gaps=True, states={}), [0, 2, np.nan, 1])


def test_a_name_beats_a_number(read):
    assert read("t,3,1\n7,8,9\n", ["t", "1"]).numbers("1").tolist() == [9]


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A", "#DIV/0!", "-", "null", "unavailable"])
def test_a_missing_value_is_a_gap_only_where_gaps_are_allowed(read, cell):
    table = read(f"a,b\n1,1\n{cell},2\n")
    assert math.isnan(table.numbers("a", gaps=True)[1])
    with pytest.raises(InputError, match='line 3, column "a": expected a finite number'):
        table.numbers("a")


def test_a_last_line_cut_short_gives_no_half_number(read):
    table = read("t,a,b\n0,21.5,1\n1,2")
    assert np.isnan(table.numbers("a", gaps=True)[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n", "no rows of data below the header on line 1"),
        ("1,2\n3,4\n", "expected a header row, or else a column's number from 1 to 2"),
        ("aa,b\n1,2\n", 'unknown column "a"; did you mean "aa"?'),
        ("A,b, A\n1,2,3\n", 'may mean columns 1 ("A") and 3 ("A")'),
        ("a;b\n1,234;1\n", 'line 2, column "a": the comma in "1,234" may mark decimals'),
        ("a;b\n1,5;1\n2.5;1\n", 'line 3, column "a": expected a number with "," as its decimal'),
        ("a,b\n1,5,2\n", "line 2: expected 2 cells, as in the header on line 1, got 3"),
        ("a,b\n1,2\n\n\x1b[2Jhot,2\n", 'line 4, column "a": expected a number, got "\\x1b[2Jhot"'),
        ("a,b\n1,2\ninf,2\n", 'expected a finite number, got "inf"'),
        ("a,b\n1,2\n1_0,2\n", 'expected a number, got "1_0"'),
        ('a,b\n1,"2\n3,4\n5,6\n', "line 2: a quote is left open"),
        (b"PK\x03\x04rest", "save the sheet as CSV"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(InputError) as caught:
        read(text, ["a"]).numbers("a")
    assert message in str(caught.value)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="expected a file of at most"):
        read(PLAIN)


@pytest.mark.parametrize(
    ("title", "cells", "options", "seconds"),
    [
        ("Time (ms)", "1000 3500", {}, 2.5),
        ("time_min", "1 3", {}, 120),
        ("elapsedMillis", "0 20", {}, 0.02),
        ("t", "0 2", {"unit": "h"}, 7200),
        ("t", "1700000000000 1700000000250", {}, 0.25),
        ("t", "45352.5 45352.51", {"unit": "d"}, 864),
        ("t", "2024-03-01T23:59:59.5 2024-03-02T00:00:01", {}, 1.5),
        ("t", "2024-03-31T01:59:00+01:00 2024-03-31T03:00:00+02:00", {}, 60),
        ("t", "31/01/2024~23:59:00 01/02/2024~00:01:00", {}, 120),
        ("t", "1/31/2024~11:59~PM 2/1/2024~12:01~AM", {}, 120),
        ("t", "01.02.2024~23:59:00,5 02.02.2024~00:00:00", {}, 59.5),
        ("t", "01/02/2024~10:00 01/02/2024~10:05", {}, 300),
        ("t", "01/02/2024~23:00 02/02/2024~01:00", {"dates": "dmy"}, 7200),
        ("t", "2024/01/02~23:00 2024/01/03~01:00", {"dates": "dmy"}, 7200),
        ("t", "31~Jan~2024~23:00:00 1~Feb~2024~01:00:00", {}, 7200),
        ("t", "23:59:58 00:00:03", {}, 5),
        ("t", "59:59.5 00:00.5", {}, 1),
        ("t", "12:30 12:45", {"unit": "min"}, 900),
        ("t", "12:30 12:45", {"unit": "s"}, 15),
    ],
)
def test_clocks(read, title, cells, options, seconds):
    rows = "".join(f"{cell.replace('~', ' ')};1\n" for cell in cells.split())
    times = read(f"{title};y\n{rows}").seconds(title, **options)
    assert times[1] - times[0] == pytest.approx(seconds, abs=1e-4)


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("t", ["01/02/2024 23:00", "02/02/2024 01:00"], "--dates dmy or --dates mdy"),
        ("t", ["12:30", "12:45"], "hours and minutes or minutes and seconds"),
        ("t", ["45352.5", "45352.51"], "a spreadsheet's date"),
        ("t (ticks)", ["1", "2"], '"ticks" is not a known unit'),
        ("t", ["2024-03-01 10:00", "soon"], 'line 3, column "t": expected a date and time'),
        ("t", ["10:00:00", ""], "line 3.*got an empty cell"),
    ],
)
def test_a_doubtful_clock_is_not_guessed(read, title, cells, message):
    with pytest.raises(InputError, match=message):
        read(f"{title},y\n" + "".join(f"{cell},1\n" for cell in cells)).seconds("t")


@pytest.mark.parametrize("dates", [("01/03", "02/03"), ("3/1", "3/2")])
def test_a_recording_through_midnight_shows_which_number_is_the_day(read, dates):
    rows = [f"{dates[hour // 24]}/2024 {hour % 24}:00,1\n" for hour in range(18, 30)]
    assert set(np.diff(read("t,y\n" + "".join(rows)).seconds("t"))) == {3600}


def test_written_tables_run_nothing_in_a_spreadsheet_and_read_back(read):
    file = io.StringIO(newline="")
    rows = [[0.1 + 0.2, -1e-300, "@SUM(A1)"], [math.nan, True, 'say "a, b"']]
    write_table(file, ["=cmd|x", "-b", "text"], rows)
    assert file.getvalue().splitlines()[:2] == [
        "'=cmd|x,'-b,text",
        "0.30000000000000004,-1e-300,'@SUM(A1)",
    ]
    table = read(file.getvalue(), ["=cmd|x"])
    np.testing.assert_array_equal(table.numbers("=cmd|x", gaps=True), [0.1 + 0.2, math.nan])
    assert table.numbers("-b").tolist() == [-1e-300, 1]
    assert table.text("text")[1] == 'say "a, b"'


PIECES = st.sampled_from([*'ab,;\t "\n\r#:./-+e\x00', "1", "23", "2024", "12:30", "nan", "PM", "T"])


@settings(max_examples=300)
@given(st.sampled_from(["", "a,b\n", "a;b\n"]), st.lists(PIECES, max_size=25))
def test_any_text_gives_finite_values_or_a_clear_error(tmp_path_factory, header, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text(header + "".join(pieces))
    try:
        times = read_table(path, ["a"]).seconds("a")
    except InputError as error:
        assert str(error).startswith(str(path))  # noqa: PT017
    else:
        assert np.isfinite(times).all()
