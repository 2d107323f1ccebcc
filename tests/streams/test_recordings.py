"""What a recording's times are read as, and what its user is told."""

from datetime import date, time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spectralmc as smc
from spectralmc.streams import grid
from spectralmc.streams.files.job import Job, align_files
from spectralmc.streams.files.quaternions import quaternions_among
from spectralmc.streams.files.recordings import read_recording
from spectralmc.streams.files.settings import StreamSettings

MS, SECOND = 10**6, 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
MOMENT = 1_742_458_500 * SECOND  # 2025-03-20 08:15 UTC


def saved(path, data):
    """Text, or the columns of a Parquet file."""
    if isinstance(data, str):
        path.write_text(data, "utf-8")
    else:
        pq.write_table(pa.table(data), path)
    return path


@pytest.fixture
def read(tmp_path):
    def outcome(data, unit=None, **settings):
        path = saved(tmp_path / "log", data)
        return smc.run(read_recording(path, "a", StreamSettings(**settings), unit), smc.Reference())

    return outcome


def spelled(**names):
    scales = {"ns": 1, "us": 1000, "ms": MS, "s": SECOND, "min": MINUTE, "h": HOUR, "d": 24 * HOUR}
    return [(name, scales[unit]) for unit, each in names.items() for name in each.split("|")]


@pytest.mark.parametrize(
    ("name", "scale"),
    spelled(
        ns="timestampNanos|t_nsec|nano_seconds",
        us="t [us]|TimeUS|time (µs)|uSec|time_us_since_boot|imu0_time_us|micros()",
        ms="timeMs|time/ms|timems|Time in milliseconds|MilliSeconds|ms_of_week|gps_week_ms"
        "|time (ms) avg|time [ms; UTC]|elapsed ms|时间(毫秒)|t1_ms|time (1 ms)",
        min="time (min)|Minutes|time_min|Zeit [Min.]|tMins",
        h="elapsed_hours|t/h|Time (hr)|hours since start|time in h",
        d="time [d]|days|day_of_year",
        s="time|timestamps|Time (UTC)|time [GPS]|frame_time|timestamp_sample|time_of_day|min_time"
        "|seconds_of_day|time (camera)|t [-]|time[0]|time_100hz|Time (s since day start)|dT"
        "|time_step|ts|time (float64)",
    ),
)
def test_a_unit_in_the_name_is_obeyed(read, name, scale):
    times = read(f"{name},x\n0.0,1\n2.0,2\n").unwrap().times
    assert times.tolist() == [0, 2 * scale]


@pytest.mark.parametrize(
    "head",
    [
        *(f"time,temp\n{units}" for units in ("min,degC", "[Minutes],K", "min,", "min", "#min,V")),
        "A title\ntime,temp\nmin,1",
        "min,degC\ntime,temp",
        "#time,temp\nmin,degC",
        "# time,temp\n# units: min,degC",
        "time,temp\nmin,degC\ndouble,float",
        "# timestamps are in minutes\ntime,temp",
        "time,temp\nin min,in K",
        "Time unit,min\ntime,temp",
    ],
)
def test_a_row_of_units_or_a_title_is_obeyed(read, head):
    found = read(f"{head}\n0.0,1\n0.5,2\n").unwrap()
    assert (found.times.tolist(), found.columns) == ([0, 30 * SECOND], ["temp"])


@pytest.mark.parametrize("head", ["x,time\nV,msec", "x,time (msec)", "x,timeMs", "x,elapsed_ms"])
def test_the_time_need_not_come_first(read, head):
    found = read(f"{head}\n7,0\n8,5\n").unwrap()
    assert (found.times.tolist(), found.columns) == ([0, 5 * MS], ["x"])


@pytest.mark.parametrize(
    "name",
    ["t (ps)", "time_weeks", "t (0.1 s)", "time_100ns", "t [1/100 s]", "t_s_x1000", "utc_hhmmss"],
)
def test_a_unit_that_we_lack_is_refused_whatever_the_option(read, name):
    assert "is none of s, ms" in str(read(f"{name},x\n0.0,1\n0.5,2\n", "s").failure())


@pytest.mark.parametrize(
    "head", ["t (ticks),x", "t (jiffies),x", "t_m,x", "time,x\nbeat,V", "time_ms,x\ns,V"]
)
def test_an_unclear_unit_takes_the_option(read, head):
    text = f"{head}\n0.0,1\n0.5,2\n"
    assert "does not settle what unit" in str(read(text).failure())
    assert read(text, "us").unwrap().times.tolist() == [0, 500]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("# time [ms]  x [m]\n0.0 1\n0.5 2\n", MS // 2),
        ("# t_us tx ty tz qx qy qz qw, as in TUM\n0.5 1 1 1 0 0 0 1\n", 500),
        ("time,time_unit,x\n0.0,ms,1\n0.5,ms,2\n", MS // 2),
        ("x-axis,1,2\nsecond,Volt,Volt\n0,1,2\n1,2,3\n", SECOND),
        ("# t h x\n0.0 1 1\n0.5 2 2\n", SECOND // 2),
        ("Time (min),30\n# sample time 10 ms\ntime,x,y\n0.0,1,1\n0.5,2,2\n", SECOND // 2),
    ],
)
def test_other_places_for_a_unit_and_what_only_looks_like_one(read, text, last):
    assert read(text).unwrap().times[-1] == last


def test_a_spreadsheets_days_are_not_seconds(read):
    assert "spreadsheet's days" in str(read("Date,x\n45736.25,1\n45736.5,2\n").failure())


def test_settings_prevail_over_the_file_with_a_warning(read, caplog):
    assert read("t,x\ns,V\n0,1\n5,2\n", time="t", time_unit="ms").unwrap().times[1] == 5 * MS
    assert "in s, not ms" in caplog.text


ISO = ["2025-03-20T08:15:00Z", "2025-03-20T08:15:00.5Z"]
DAYS, TIMES = [date(2025, 3, 20)] * 2, [time(8, 15), time(8, 15, 0, 500_000)]
STAMPS = [{"sec": MOMENT // SECOND, "nanosec": part} for part in (0, 500 * MS)]


@pytest.mark.parametrize(
    "data",
    [
        "Date,Time,x\n2025-03-20,08:15:00,1\n2025-03-20,08:15:00.5,2\n",
        "x;Uhrzeit;Datum\n1;08:15:00;20.03.2025\n2;08:15:00,5;20.03.2025\n",
        "date,gps_time,x\n20250320,08:15:00,1\n20250320,08:15:00.5,2\n",
        "Date,Time (CET),x\n3/20/2025,9:15:00 AM,1\n3/20/2025,9:15:00.5 AM,2\n",
        "time x\n2025-03-20 08:15:00 1\n2025-03-20 08:15:00.5 2\n",
        "20/03/2025,08:15:00\ntime,x\n2025/03/20/08:15:00,1\n2025/03/20/08:15:00.5,2\n",
        "time\tx\ta\tb\tc\n20 Mar 2025 08:15:00\t1\tu\tv\tw\n20 Mar 2025 08:15:00.5\t2\tu\tv\tw\n",
        "Date,Time,x\nyyyy-mm-dd,hh:mm:ss,V\n2025-03-20,08:15:00,1\n2025-03-20,08:15:00.5,2\n",
        "TIMESTAMP,RECORD,x\nTS,RN,Volts\n,,Avg\n2025-03-20 08:15,a,1\n2025-03-20 08:15:00.5,a,2\n",
        '"#","Date Time, GMT-05:00",x\na,03/20/25 03:15:00 AM,1\nb,03/20/25 03:15:00.5 AM,2\n',
        "stamp.sec,stamp.nanosec,x\n1742458500,0,1\n1742458500,500000000,2\n",
        {"time": ISO, "x": [1, 2]},
        {"x": [1, 2], "time": pa.array(ISO).dictionary_encode()},
        {"date": DAYS, "time": TIMES, "x": [1, 2]},
        {"stamp": STAMPS, "x": [1, 2]},
        {"x": [1, 2], "header": [{"frame_id": "map", "stamp": each} for each in STAMPS]},
    ],
)
def test_each_way_of_writing_the_date(read, data):
    found = read(data).unwrap()
    assert (found.times.tolist(), found.columns) == ([MOMENT, MOMENT + 500 * MS], ["x"])


def test_parquet_dates_times_of_day_and_nested_fields(read):
    assert read({"t": TIMES, "x": [1, 2]}).unwrap().times[1] == 8 * HOUR + 15 * MINUTE + 500 * MS
    days = [date(1970, 1, 2), date(1970, 1, 4)]
    assert read({"day": days, "x": [1, 2]}).unwrap().times.tolist() == [24 * HOUR, 72 * HOUR]
    ros = {"header": [{"stamp": each} for each in STAMPS], "v": [{"x": 1.0, "y": 2.0}] * 2}
    assert read(ros).unwrap().columns == ["v.x", "v.y"]
    logged = {"log_time_ns": [0, 1], "z": [1, 2], **ros}
    assert read(logged).unwrap().columns == ["z"]
    assert read(logged, time="header.stamp").unwrap().times[0] == MOMENT
    assert "row 1, column t: " in str(read({"t": [ISO[0], None], "x": [1, 2]}).failure())


def test_the_order_of_day_and_month_is_stated_or_asked_for(read):
    rows = "02/01/1970,00:00:01,1\n"
    assert "date_order in --settings" in str(read(f"Date,Time,x\n{rows}").failure())
    assert read(f"Date,Time,x\n{rows}", date_order="dmy").unwrap().times == 24 * HOUR + SECOND
    assert read(f"Date,Time,x\nmm/dd/yyyy,,V\n{rows}").unwrap().times == 31 * 24 * HOUR + SECOND


def test_a_duration_beside_daily_dates_is_not_their_time(read):
    text = "date,lap_time,x\n1970-01-01,00:01:30,1\n1970-01-02,00:01:20,2\n"
    assert read(text).unwrap().times.tolist() == [0, 24 * HOUR]


@pytest.mark.parametrize(
    ("text", "rows", "warning"),
    [
        ("event,t,x\ngo,0.0,1\n#2 lap,0.1,9\nend,0.2,3\n", 3, "line 3: read as a row"),
        ("event,t,x\n#1,0.0,1\n#2,0.1,9\n", 2, "line 2, line 3: read as a row"),
        ("event,t,x\n#1,0.0,1\nend,0.1,9\n", 2, "line 2: read as a row"),
        ("event,t,x\ngo,0.0,1\n#go,0.1,9\ngo,0.2,3\n", 2, "line 3: left out as a comment"),
        ("t,x\n0.0,1\n#0.1,9\n0.2,3\n", 2, "line 3: left out as a comment"),
        ("# t x\n#0.0 1\n0.1 9\n0.2 3\n", 2, "line 2: left out as a comment"),
        ("0.0,1\nt,x\n" + "0.2,3\n", None, "line 2, column column1"),
        ("a,0.0,,,,\nb,0.1,1,2,3,4\nc,0.2,1,2,3,4\n", None, "line 1: taken for the header"),
        ('t,x,note\n0.0,1,"\n0.1,2,"\n0.2,3,\n', 2, "line 2: a quoted cell takes in the rows"),
        ('t,x,note\n0.0,1,"a\n#2 b"\n0.1,2,"c"\n', 2, ""),
        ("# at 100 Hz, run 2\nt,x\n0.0,1\n# paused, briefly\n#t,x\n0.1,2\n", 2, ""),
    ],
)
def test_no_row_is_dropped_unreported(read, caplog, text, rows, warning):
    if rows is None:
        outcome = read(text, **({"time": "0.0"} if text[0] == "a" else {}))
        assert warning in caplog.text + str(outcome.swap().value_or(""))
    else:
        assert len(read(text).unwrap().times) == rows
        assert warning in caplog.text and (", line" in caplog.text) == bool(warning)


@pytest.mark.parametrize(
    ("pattern", "parts", "count"),
    [
        *((f"{stem}{{}}", "xyzw", 1) for stem in ("field.pose.pose.orientation.", "q", "rot_", "")),
        *((each, "0123", 1) for each in ("q[{}]", "q_d[{}]", "delta_q_reset[{}]", "attitude_{}")),
        *(("q_RS_{} []", "wxyz", 1), ("Quat{}", "1234", 1), ("Orientation {}", "WXYZ", 1)),
        ("quat_{}", ["i", "j", "k", "real"], 1),
        *(("control[{}]", "0123", 0), ("rotor{}", "1234", 0), ("q{}", "0123456", 0)),
        *(("orientation_covariance{}", "012345678", 0), ("w{}", "xyz", 0)),
    ],
)
def test_a_quaternion_is_known_by_its_names(pattern, parts, count):
    names = [pattern.format(part) for part in parts]
    assert list(quaternions_among(["vx", "vy", "vz", *names])) == [names] * count


def test_each_of_two_quaternions_gets_its_warning(read, caplog):
    names = [f"{stem}[{at}]" for stem in ("q", "delta_q_reset") for at in range(4)]
    read(f"t_s,{','.join(names)}\n0{',1' * 8}\n").unwrap()
    assert caplog.text.count('method = "slerp"') == 2


def aligned(folder, files, settings="", **options):
    paths = [saved(folder / name, data) for name, data in files.items()]
    rules, out = saved(folder / "s.toml", settings), folder / "out.parquet"
    job = Job(paths=paths, out=out, settings=rules, **options)
    done = smc.unwrap(smc.run(align_files(job), smc.Reference()))
    return done, pq.read_table(out).to_pydict()


@pytest.mark.parametrize(
    "data",
    [
        "t_s,x,y\n0,1,4\n1,2,-Infinity\n2,3,6\n3,4,8\n",
        {"t_s": [0, 1, 2, 3], "x": [1, 2, 3, 4], "y": [4, -np.inf, 6, 8]},
    ],
)
def test_an_infinite_cell_spoils_only_its_own_intervals(tmp_path, caplog, data):
    done, found = aligned(tmp_path, {"a": data}, rate="2")
    assert found["a.x"] == [1, 1.5, 2, 2.5, 3, 3.5, 4]
    assert found["a.y"] == [4, None, -np.inf, None, 6, 7, 8]
    assert done.streams[0].invalid_cells == 2 and "1 in y" in caplog.text


@pytest.mark.parametrize("method", ["previous", "next", "nearest"])
@pytest.mark.parametrize("target", [{"rate": "30"}, {"clock": "exact"}, {"clock": "camera"}])
def test_float32_stamps_in_parquet_pick_their_own_frame(tmp_path, method, target):
    frames = np.arange(300.0)
    files = {
        "camera": {"t": np.float32(frames / 30), "x": frames},
        "exact": {"t_ns": grid(30, 300), "x": frames},
    }
    settings = "".join(f"[streams.{name}]\nmethod = '{method}'\n" for name in files)
    _, found = aligned(tmp_path, files, settings, **target)
    assert found["camera.x"] == found["exact.x"] == frames.tolist()


def test_the_settings_give_the_order_of_day_and_month(tmp_path):
    files = {"a": "date,x\n01/02/1970,1\n"}
    _, found = aligned(tmp_path, files, "[streams.a]\ndate_order = 'mdy'", clock="a")
    assert found["time_ns"] == [24 * HOUR]


@pytest.mark.parametrize(
    "printed", [str, lambda t: repr(float(t)), "{:.18e}".format, "{:.9g}".format]
)
@pytest.mark.parametrize(("method", "count"), [("previous", 30), ("next", 3000)])
def test_printed_float32_stamps_pick_their_own_frame(tmp_path, printed, method, count):
    text = "t,x\n" + "".join(f"{printed(np.float32(k / 30))},{k}\n" for k in range(count))
    _, found = aligned(tmp_path, {"a": text}, f"[streams.a]\nmethod = '{method}'", rate="30")
    assert found["a.x"] == list(range(count))


@pytest.mark.parametrize(
    "stamps",
    [
        *([f"{k / 30:{form}}" for k in range(900)] for form in (".6f", ".9f", ".18e", ".6g", "")),
        [100 + k / 1024 for k in range(900)],
        [300_000 + k / 32 for k in range(900)],
        [20_000_000 + 1002 * k for k in range(900)],
    ],
)
def test_other_decimals_stay_exact(read, stamps):
    text = "t_s,x\n" + "".join(f"{each},1\n" for each in stamps)
    assert read(text).unwrap().stamps.rounding is None


@pytest.mark.parametrize(
    ("head", "first", "second", "after_ms"),
    [
        ("Date,Time,Millis", "2025-03-20,08:15:00,7", "2025-03-20,08:15:01,250", [7, 1250]),
        ("Date,Time,us", "2025-03-20,08:15:00,7000", "2025-03-20,08:15:01,0", [7, 1000]),
        ("time,ms", "2025-03-20T08:15:00,7", "2025-03-20T08:15:00,250", [7, 250]),
        ("unix_s,msec", "1742458500,7", "1742458501,250", [7, 1250]),
        ("Date,Time,Half", "2025-03-20,8:15:00,AM", "2025-03-20,8:15:00,PM", [0, 43_200_000]),
    ],
)
def test_a_further_part_of_the_time_is_added(read, head, first, second, after_ms):
    found = read(f"{head},x\n{first},1\n{second},2\n").unwrap()
    assert (found.times.tolist(), found.columns) == ([MOMENT + MS * n for n in after_ms], ["x"])


def test_milliseconds_that_are_no_part_of_the_time_stay_values(read, caplog):
    text = "Date,Time,Millis,x\n2025-03-20,08:15:00,{},1\n2025-03-20,08:15:01,{},2\n"
    latency = "time,ms\n2025-03-20T08:15:00,23\n2025-03-20T08:15:01,19\n"
    for found in read(text.format(900, 1900)), read(text.format(1, 2), columns=["Millis"]):
        assert (found.unwrap().times[0], found.unwrap().columns[0]) == (MOMENT, "Millis")
    assert "line 3, column Millis" in str(read(text.format(900, "")).failure())
    assert read(latency).unwrap().times[0] == MOMENT
    assert "ms is read as values" in caplog.text


def test_a_time_of_day_runs_on_past_midnight(read):
    found = read("time,x\n23:59:59.5,1\n00:00:00,2\n00:00:01,3\n").unwrap()
    assert (found.times - 24 * HOUR).tolist() == [-500 * MS, 0, SECOND]
    refusal = str(read("time,x\n20:00:00,1\n07:00:00,2\n").failure())
    assert "line 3, column time: '07:00:00' is before the previous time" in refusal


@pytest.mark.parametrize(
    "cell",
    [
        "20-MAR-25 08.15.00.000000 AM",
        "2025. 3. 20. 오전 8:15:00",
        "2025/3/20 上午8:15:00",
        "Donnerstag, 20. März 2025 08:15:00",
        "[2025-03-20 08:15:00]",
    ],
)
def test_dates_of_databases_and_of_browsers_abroad(read, cell):
    assert read(f'time,x\n"{cell}",1\n').unwrap().times.tolist() == [MOMENT]


def test_a_unit_in_a_comment_or_in_metadata_is_obeyed_and_a_clocks_name_is_none(read):
    fields = [pa.field("t", pa.float64(), metadata={"unit": "ms"}), pa.field("x", pa.float64())]
    for data in "# Units: ms, V\nt,x\n1.5,1\n", pa.table([[1.5], [1.0]], schema=pa.schema(fields)):
        assert read(data).unwrap().times.tolist() == [1500_000]
    assert read("time (gnss),x\n1.5,1.#INF00\n").unwrap().times.tolist() == [1500 * MS]


@pytest.mark.parametrize(
    "title",
    [
        "# Sampling time in ms: 10",
        "# exposure time in ms",
        "# Unit 7, bench B",
        "Day,Monday",
        "Date,Time\n20.03.2025,08:15:00",
    ],
)
def test_a_title_about_something_else_changes_nothing(read, title):
    found = read(f"{title}\na,x\n0.5,1\n1.5,2\n").unwrap()
    assert (found.times.tolist(), found.columns) == ([500 * MS, 1500 * MS], ["x"])
