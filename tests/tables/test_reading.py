import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spectralmc.tables import parse_table
from spectralmc.tables.numbers import readings

CLEAN = "name,strike,jump_rate\nDörte,1250.5,0.051\nb,-80,0.25\n"
COLUMNS = ("strike", "jump_rate")


def read(data):
    table = parse_table(data if isinstance(data, bytes) else data.encode(), "t.csv", COLUMNS)
    return table.bind(lambda found: found.numbers(COLUMNS).map(lambda numbers: (found, numbers)))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        *(CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n", "\n,,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", ";", "|", " , ")),
        CLEAN.replace(",", ";").replace(".", ","),
        "\nBook of 3 May, strike list\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Jump Rate,NAME, Strike \n5.1%,Dörte,1.2505E+03\n25 %,b,\u221280\n",
        'name,strike,jump_rate\n"Dörte","$1,250.50",.051\nb,(80),+0.25',
        "name;strike;jump_rate\nDörte;1.250,5;5,1%\nname;strike;jump_rate\nb;-80;0,25\n",
        "name;strike;jump_rate\nDörte;1\u202f250,5 €;0,051\nb;-80;0,25\n",
    ],
)
def test_each_way_of_saving_gives_the_clean_files_numbers(data):
    table, numbers = read(data).unwrap()
    assert table.texts("name") == ["Dörte", "b"]
    assert numbers.columns["strike"].tolist() == [1250.5, -80]
    assert numbers.columns["jump_rate"].tolist() == [0.051, 0.25]


@pytest.mark.parametrize(
    ("row", "strike"), [("1.250;0,5", 1250), ("1.250;0.5", 1.25), ("1,250;0.5", 1250)]
)
def test_other_cells_settle_an_ambiguous_number(row, strike):
    assert read(f"strike;jump_rate\n{row}").unwrap()[1].columns["strike"][0] == strike


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("strike;jump_rate\n1.250;2", "line 2, column strike: '1.250' may be 1.25 or 1250"),
        ("strike;jump_rate\n1,250;0.5\n1;0,5", "line 2, column strike: '1,250' may be"),
        ("\nstrike,jump_rate\n1,2\n\n3,nan", "line 5, column jump_rate: 'nan' is not a finite"),
        ("strike,jump_rate\n1e999,2", "'1e999' is not a finite number"),
        ("strike,jump_rate\n1_0,2", "'1_0' is not a finite number"),
        ("strike,jump_rate\n1", "line 2, column jump_rate: the cell is empty"),
        ("strike,jump_rate\n1,5,2", "line 2: the row has 3 cells, and the header 2"),
        ('strike,jump_rate,note\n1,2,"a\n3,4,b\n', "line 2: a quotation mark is never closed"),
        ("strike,other\n1,2", "line 1: the header has no column jump_rate"),
        ("strike,jump_rate,Strike\n1,2,3", "more than one column strike"),
        ("", "no line names the columns strike, jump_rate"),
        ("strike,jump_rate\n1,\0", "zero bytes"),
        (b"PK\x03\x04", "this is a workbook"),
        (b"\x81\xff\xfd", "not readable text"),
    ],
)
def test_what_is_unclear_is_refused_by_place_and_cause(data, message):
    assert message in str(read(data).failure())


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(".,"))
def test_a_written_number_reads_back_the_same(number, mark):
    assert float(readings(repr(number).replace(".", mark))[mark]) == number


def test_output_keeps_the_dialect_and_leaves_no_formula():
    table, numbers = read("strike;jump_rate;note\n-1,5;2;=1+1\n3;-4%;-2+3\n").unwrap()
    written = table.with_column("price", np.array([0.1, 2.5]), numbers.decimal_mark).to_bytes()
    assert written == b"strike;jump_rate;note;price\n-1,5;2;'=1+1;0,1\n3;-4%;'-2+3;2,5\n"
