"""Random tables against the csv module, and random bytes against any exception."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from returns.result import Success

from spectralmc.tables import Table, parse_log, parse_table, records
from spectralmc.tables.chunks import marks_shown, plain_numbers
from spectralmc.tables.numbers import readings
from spectralmc.tables.stamps import NANOSECONDS_IN, plain_stamps, stamp

DELIMITERS = st.sampled_from(",;\t|")
TEXT = st.text(' ,;\t|"\n=+-@#1aé€', max_size=6)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
NUMBER_LIKE = st.from_regex(
    r"[+-]?[0-9]{0,5}([.,][0-9]{0,4}){0,2}([eE]-?[0-9])?%? ?", fullmatch=True
)
FRAGMENTS = [*'ab019,;\t|" \n\r#.%e-\0\x1a\ufeff', "a,b\n", "1,2\n", "0.5 ", "2024-01-01T00:00:00"]


@pytest.fixture(autouse=True, scope="module")
def short_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "rows_in_chunk", lambda _: 3)
        yield


@given(
    st.lists(st.none() | st.tuples(TEXT, FLOATS), max_size=12),
    DELIMITERS,
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read(rows, delimiter, mark, ending, encoding, quoting):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([["A title", "x"], [], ["Note", " X "]])
    for row in [("", 0.5), *rows]:
        lines += [text.getvalue().count("\n") + 1] * bool(row)
        writer.writerow([row[0], repr(row[1]).replace(".", mark)] if row else ["", ""])
    table = parse_table(text.getvalue().encode(encoding), "t", ("note", "x")).unwrap()
    notes, numbers = zip(("", 0.5), *filter(None, rows), strict=True)
    assert table.texts("note") == [note.strip() for note in notes]
    assert table.numbers(["x"]).unwrap().columns["x"].tolist() == list(numbers)
    assert (table.lines.tolist(), table.titles) == (lines, [["A title", "x"]])


@given(st.lists(st.tuples(TEXT | st.text(max_size=4), st.floats())), TEXT, DELIMITERS)
def test_what_is_written_reads_back_and_holds_no_formula(rows, name, delimiter):
    notes, numbers = [row[0] for row in rows], np.array([row[1] for row in rows])
    data = Table.of({name: notes, "x": numbers}, delimiter).to_bytes()
    written = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter)
    cells, digits = zip(*written, strict=True)
    np.testing.assert_array_equal([float(each or "nan") for each in digits[1:]], numbers)
    for cell, note in zip(cells, [name, *notes], strict=True):
        assert cell in (note.replace("\0", ""), "'" + note.replace("\0", ""))
        assert not re.match(r"\s*[=+\-@]\s*\S", cell) or readings(cell)


@given(st.lists(NUMBER_LIKE, min_size=1, max_size=3), st.sampled_from(".,"))
def test_the_quick_conversions_agree_with_those_of_single_cells(cells, mark):
    chunk, found = "\0".join(cells), list(map(readings, cells))
    assert marks_shown([chunk]) == {shown for each in found if len(each) == 1 for shown in each}
    if (numbers := plain_numbers(chunk, mark, {})) is not None:
        assert numbers.tolist() == [float(each[mark]) for each in found]
    for unit in NANOSECONDS_IN:
        if (stamps := plain_stamps(chunk, unit, mark)) is not None:
            assert stamps.tolist() == [stamp(cell, unit, {mark}) for cell in cells]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join).map(str.encode) | st.binary())
def test_any_bytes_give_a_table_or_a_message(data):
    for outcome in parse_table(data, "t", ("a", "b")), parse_log(data, "t"):
        results = [outcome]
        if isinstance(outcome, Success):
            table = outcome.unwrap()
            columns = range(len(table.header))
            assert {len(table.texts(column)) for column in columns} == {len(table)}
            results = [table.numbers(columns, blank_is_nan=True), table.nanoseconds(0, "s")]
        for result in results:
            assert isinstance(result, Success) or str(result.failure()).isprintable()
