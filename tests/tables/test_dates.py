"""Dates and times as loggers, exchanges and browsers write them."""

import time
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spectralmc.tables import Table
from spectralmc.tables.moments import is_moment

SECOND = 10**9
MOMENT = 1_742_458_500 * SECOND  # 2025-03-20 08:15 UTC


def stamps(*cells, name="t"):
    return Table.of({name: cells}).nanoseconds(0, "s")


@pytest.fixture(autouse=True, scope="module")
def far_from_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST-11")  # dateutil would take any EST for this zone
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "cell",
    [
        *("2025-03-20T08:15Z", "2025/03/20/08:15:00.000000", "2025.03.20 08:15:00"),
        *("2025:03:20 08:15:00", "2025-03-20_08-15-00", "20250320T091500+0100"),
        *("20250320-08:15:00.000", "20250320 04:15:00 US/Eastern", "2025/3/20 8:15:0"),
        *("20/Mar/2025:09:15:00 +0100", "20.03.2025 08:15:00,000", "20.03.25 08:15:00:000"),
        *("20/03/2025 08:15", "3/20/2025, 8:15:00\u202fAM", "03/20/25 01:45 p.m. +05:30"),
        *("20-Mar-25 08:15", "20MAR2025:08:15:00", "08:15:00 20/03/2025"),
        *("Thu, 20 Mar 2025 08:15:00 GMT", "Thu Mar 20 01:15:00 PDT 2025"),
        "Thu Mar 20 2025 09:15:00 GMT+0100 (Central European Standard Time)",
        *("March 20, 2025 at 3:15 AM EST", "March 20th 2025, 12:15 AM GMT\u22128"),
        *("Mar 20 2025 @ 04:15 ET", "20. März 2025 um 09:15 MEZ", "20 de marzo de 2025, 8:15"),
        *("2025年3月20日 17:15 JST", "2025-03-20 09:15:00 +0100 CET", "2025-03-20 10:15:00+02"),
        "2025-03-20T09:15:00+01:00[Europe/Paris]",
    ],
)
def test_each_spelling_of_one_moment(cell):
    assert stamps(cell).unwrap().tolist() == [MOMENT]
    assert is_moment(cell)


@given(
    st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)),
    st.integers(-48, 56),
    st.sampled_from(
        ["%Y-%m-%dT%X.%f%z", "%a %b %d %Y %X.%f GMT%z", "%d-%b-%y %I:%M:%S.%f %p %z"],
    ),
)
def test_what_strftime_writes_reads_back(naive, quarters, form):
    moment = naive.replace(tzinfo=timezone(timedelta(minutes=15 * quarters)))
    microseconds = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    assert stamps(moment.strftime(form)).unwrap().tolist() == [1000 * microseconds]


@pytest.mark.parametrize(
    ("name", "cell", "seconds"),
    [
        ("t", "08:15:00.5", 29_700.5),
        ("t", "8:15 PM", 72_900),
        ("t", "100:00:01", 360_001),
        ("t", "75:00.5", 4_500.5),
        ("t", "1 days 00:00:00.500000", 86_400.5),
        ("t (mm:ss)", "08:15", 495),
        ("t (hh:mm)", "08:15", 29_700),
        ("t", "1970-01-01 24:00:00", 86_400),
        ("t", "2 Jan 70", 86_400),
        ("Date Time, GMT-05:00", "1970-01-01 00:00:00", 18_000),
        ("time (CET)", "1970-01-01 00:00:00Z", 0),
        ("TEST time", "1970-01-01 00:00:00", 0),
    ],
)
def test_times_of_day_durations_and_what_a_name_states(name, cell, seconds):
    assert stamps(cell, name=name).unwrap().tolist() == [seconds * SECOND]


@pytest.mark.parametrize(
    ("name", "cells", "first"),
    [
        ("d", ["01/02/2024", "13/02/2024"], date(2024, 2, 1)),
        ("d", ["01/02/2024", *["2024-01-05"] * 5000, "2/13/2024 8:00"], date(2024, 1, 2)),
        ("d", ["02/02/2024"], date(2024, 2, 2)),
        ("d", ["01.02.2024"], date(2024, 2, 1)),
        ("d", ["01.02.2024", "01.13.2024"], date(2024, 1, 2)),
        ("d", ["Tue 01/02/2024"], date(2024, 1, 2)),
        ("d", ["20240201"], date(2024, 2, 1)),
        ("d", ["2024-02-01T23:00:00-05:00"], date(2024, 2, 1)),
        ("d", ["1FEB68"], date(2068, 2, 1)),
        ("d (MM/DD/YYYY)", ["01/02/2024"], date(2024, 1, 2)),
        ("d [yy-mm-dd]", ["24-02-01"], date(2024, 2, 1)),
    ],
)
def test_the_column_settles_the_order_of_day_and_month(name, cells, first):
    assert Table.of({name: cells}).days(0).unwrap()[0] == first


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024 08:00"], "may be 2024-01-02 or 2024-02-01"),
        (["13/02/2024", "02/13/2024", "01/02/2024"], "line 4, column t: '01/02/2024' may be"),
        (["20/03/25"], "may be 2020-03-25 or 2025-03-20"),
        (["Mar 20 08:15:00"], "is not a date with a day, a month and a year"),
        (["March 2025 08:15"], "is not a date with"),
        (["Fri Mar 20 2025 08:15"], "is not a date with"),
        (["2025-02-30 08:15"], "is not a date with"),
        (["2025-03-20 08:15 CST"], "the zone CST, which is ambiguous"),
        (["2025-03-20 08:15 Mars/Olympus"], "the zone Mars/Olympus"),
        (["2025-10-26 02:30 Europe/Paris"], "falls where the clocks change"),
        (["2025-03-20 25:15"], "no such time of day"),
        (["2025-03-20 13:15 AM"], "no such time of day"),
        (["08:15"], "may be hours and minutes, or minutes and seconds"),
        (["08:15:00:12"], "is not a date with"),
        (["9999-01-01"], "does not fit int64"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(cells, message):
    assert message in str(stamps(*cells).failure())


@pytest.mark.parametrize("cell", ["1 2 2020", "1,2,2020", "20240201", "May", "1.5", "mode 2", ""])
def test_other_text_is_no_date(cell):
    assert not is_moment(cell)
