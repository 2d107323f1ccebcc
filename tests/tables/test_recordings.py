"""Tables whose column names are not known beforehand, and their time stamps."""

from itertools import product

import pytest

from spectralmc.tables import parse_log
from spectralmc.tables.headers import TUM_COLUMNS


def read(text):
    return parse_log(text.encode(), "log")


@pytest.mark.parametrize(
    ("text", "header", "lines"),
    [
        ("# ground truth trajectory\n# t x y\n0.5 1 2\n", ["t", "x", "y"], [3]),
        ('# a "note\n0.5 1 2 3 4 5 6 7\n#\n1 1 2 3 4 5 6 7\n', TUM_COLUMNS, [2, 4]),
        ("#timestamp [ns],w [rad s^-1]\n1,2\n", ["timestamp [ns]", "w [rad s^-1]"], [2]),
        ('"#t","x"\n"1","2"\n', ["t", "x"], [2]),
        ("#t,x\n1,2\n#t,x\n3,4\n", ["t", "x"], [2, 4]),
        ("1,2\n3,4\n", ["column1", "column2"], [1, 2]),
        ("Rate,100\nLab, bench\nt,x,y\n0,1,2\n1,2,3\n", ["t", "x", "y"], [4, 5]),
        ("Export\n2024,,\nt,x,y\n0,,\n1,2,3\n2,3,4\n", ["t", "x", "y"], [4, 5, 6]),
        ("t,x,y\ns,-,m/s^2\n0,1,2\n", ["t [s]", "x", "y"], [3]),
        ("x,t\n1,1\n#N/A,2\n#DIV/0!,3\n#####\n", ["x", "t"], [2, 3, 4]),
        ("Rate,100,Gain,5\ntime,400,500\n0,1,2\n1,2,3\n", ["time", "400", "500"], [3, 4]),
        ("t,x,y\ntypo,1,2\n1,2,3\n", ["t", "x", "y"], [2, 3]),
        ("Lab,bench,,\n#t,x,y,z\n0,1,2,3\n", ["t", "x", "y", "z"], [3]),
        ("sensor,t,x\nimu,0,1\nimu,1,2\n", ["sensor", "t", "x"], [2, 3]),
        ("imu,0,1\nimu,1,2\n", ["column1", "column2", "column3"], [1, 2]),
        ("20/03/2025,08:15:00\nt,x\n0,1\n1,2\n", ["t", "x"], [3, 4]),
        ("20 March 2025\ntime (s)\tx\n0\t1\n", ["time (s)", "x"], [3]),
        ("Rate,100\nsec,x\n0,1\n", ["sec", "x"], [3]),
        ("time,0,1\n0,1,2\n", ["time", "0", "1"], [2]),
        ("t;x\n0,5;100,5\n1,5;200,5\n", ["t", "x"], [2, 3]),
        ("t x\n0,5 1,5\n1,5 2,5\n", ["t", "x"], [2, 3]),
        ("t, x, note\n0.5, 1, mode 2\n", ["t", "x", "note"], [2]),
        ("t,x\n0,typo\n1,2\n2,3\n", ["t", "x"], [2, 3, 4]),
        ("0,typo\n1,2\n2,3\n", ["column1", "column2"], [1, 2, 3]),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(text, header, lines):
    table = read(text).unwrap()
    assert (list(table.header), table.lines.tolist()) == (header, lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t x y\n0 1 2\n1 2\n", "line 3: the row has 2 cells, and the header 3"),
        ("t,x\n0,5,1,5\n", "line 2: the row has 4 cells, and the header 2"),
        ("time (ms) x\n0.5 1\n", "line 2: the row has 2 cells, and the header 3"),
        ("only words, here\n", "no row with a time and a value"),
    ],
)
def test_rows_that_do_not_fit_are_refused(text, message):
    assert message in str(read(text).failure())


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [
        ("1403636579763555584", "ns", 1403636579763555584),
        ("1311868163.8697", "s", 1311868163869700000),
        ("1311868163,869700001", "s", 1311868163869700001),
        ("1.403636579763555527e+09", "s", 1403636579763555527),
        ("-0.0000000025", "s", -2),
        ("20 326 716", "us", 20326716000),
        ("0.0005", "ms", 500),
        ("2011-07-28T17:49:23.869700001+02:00", "us", 1311868163869700001),
        ("1969-12-31 23:59:59,25", "s", -750000000),
    ],
)
def test_a_stamp_is_exact(cell, unit, expected):
    assert read(f"t;x\n{cell};1\n").unwrap().nanoseconds(0, unit).unwrap().tolist() == [expected]


def test_other_columns_settle_an_ambiguous_stamp():
    assert read("t;x\n1,250;0,5\n").unwrap().nanoseconds(0, "ms").unwrap() == [1_250_000]
    assert "may be" in str(read("t;x\n1,250;5\n").unwrap().nanoseconds(0, "ms").failure())


@pytest.mark.parametrize("cell", ["", "1e300", "9" * 20, "2024-02-30T00:00:00", "01/02/2024", "."])
def test_what_is_no_time_is_refused(cell):
    table = read(f"t,x\n1,1\n{cell},1\n").unwrap()
    assert "log, line 3, column t: " in str(table.nanoseconds(0, "s").failure())


@pytest.mark.parametrize("title", ["", "20 March 2025\n"])
@pytest.mark.parametrize("header", ["", "a,t,x,y\n", "#a,t,x,y\n", "a,t,x,y\n-,ms,m,m\n"])
def test_every_row_is_read_or_reported(title, header):
    starts = list(product(["go", "", "#2", "7"], ["1,2", "inf,"]))
    for rows in product(starts, starts, [("go", "1,2")]):
        body = "".join(f"{label},{at}.5,{rest}\n" for at, (label, rest) in enumerate(rows))
        table, above = read(title + header + body).unwrap(), (title + header).count("\n")
        for line in range(above + 1, above + 4):
            assert line in table.lines or f"line {line}" in " ".join(table.warnings)
