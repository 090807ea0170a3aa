from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest

from pidnn.errors import PidnnError, UsageError
from pidnn.logs.reader import read_log

ROWS = 60
VALVE = [10.0 + 5 * (k // 20) for k in range(ROWS)]
LEVEL = [round(1200.25 + 1.5 * k, 2) for k in range(ROWS)]
START = datetime(2024, 2, 1, 23, 55)  # so the record crosses midnight, on an ambiguous date


def stamp(k):
    return START + timedelta(seconds=10 * k)


def table(header="time,Valve,Level", row="{t},{u},{y}", rows=range(ROWS)):
    lines = [row.format(k=k, t=10 * k, d=stamp(k), u=VALVE[k], y=LEVEL[k]) for k in rows]
    return "\n".join([header, *lines] if header else lines) + "\n"


def commas(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("valve", "LEVEL"), **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, columns, **options)

    return read


def assert_clean(log):
    assert log.timed
    assert log.period == pytest.approx(10)
    assert log.even(slice(2)) == pytest.approx(np.column_stack([VALVE, LEVEL]))


STACKED = table("Tag,DateTime,Value", "Valve,{d},{u}") + table("", "Level,{d},{y}")


def trace(flags, ticks):
    """As CODESYS saves one: a block for each variable, under its settings."""
    lines = ["[key]; [value]", "Version; 0x03050000", "Name; App.Trace", f"Flags; {flags}"]
    for i, (name, values) in enumerate({"Level": LEVEL, "Valve": VALVE}.items()):
        lines += [f"{i}.Variable; {name}", f"{i}.Size; 4", f"{i}.Warn; False", f"{i}.Data; "]
        lines += [f"; {ticks * k}; {it}" for k, it in enumerate(values)]
    return "\r\n".join(lines)


SAVED = {
    "a trace in milliseconds": trace(17, 10**4),
    "a trace in microseconds": trace(33, 10**7),
    "a trace's axis": table(
        'Sample,X(ms) [01.02.2024 UTC],"Valve","Level[%IW4]"', "{k},{t}000,{u},{y}"
    ),
    "stacked under other names": table("entity,state,changed", "Valve,{u},{d}\nLevel,{y},{d}"),
    "stacked, with a second clock": table(
        "Name;Stamp;Reading;Valid;Ticks", "Valve;{d};{u};1;{t}\nLevel;{d};{y};1;{t}"
    ),
    "plain": table(),
    "tabs and CRLF": table().replace(",", "\t").replace("\n", "\r\n"),
    "old Mac lines": table().replace("\n", "\r"),
    "aligned with spaces": table("time (s)  Valve [%]  Level", "  {t:5}   {u:6}  {y}"),
    "spaces and decimal commas": table().replace(",", " ").replace(".", ","),
    "pipes": table().replace(",", " | "),
    "decimal commas": commas(table()),
    "quoted decimal commas": table(row='{t},"{u}","{y}"').replace(".", ","),
    "thousands commas": table(row='{t},{u},"{y:,.2f}"'),
    "thousands points": table("time;Valve;Level", "{t};{u};{y:_.2f}")
    .replace(".", ",")
    .replace("_", "."),
    "thousands spaces": table(row="{t},{u},{y:_.2f}").replace("_", "\u00a0"),
    "units in cells": table(row="{t} s,{u}%,{y} mm"),
    "byte-order mark": table().encode("utf-8-sig"),
    "UTF-16": table().encode("utf-16"),
    "empty first column": table(",time,Valve,Level", ",{t},{u},{y}"),
    "titles": "Tank 3, step test\nExported,2024-02-02\n\n" + table(),
    "sep line": "sep=;\n" + commas(table()),
    "units row": table("time,Valve,Level\ns,%,mm"),
    "group heading": table(",Tank,Tank\ntime,Valve,Level"),
    "header behind a mark": table("# run 7\n# time, Valve, Level", "{t} {u} {y}"),
    "more names than cells": table("time,Valve,Level,Spare 1,Spare 2"),
    "trailing separators": table("time,Valve,Level,", "{t},{u},{y},"),
    "empty rows and comments": table().replace("\n100,", "\n\n,,\n# shift change\n100,"),
    "header repeated": table(rows=range(30)) + table(rows=range(30, ROWS)),
    "total row": table() + "Total,900,99999\n",
    "index columns": table(",Unnamed: 0,Time,Valve,Level", "{k},{k},{t},{u},{y}"),
    "text column": table("time,Valve,Level,mode", "{t},{u},{y},auto"),
    "newest first": table(row="{d},{u},{y}", rows=range(ROWS)[::-1]),
    "two rows swapped": table(rows=[*range(9), 10, 9, *range(11, ROWS)]),
    "shuffled": table(rows=np.random.default_rng(0).permutation(ROWS).tolist()),
    "a row twice": table(rows=[*range(9), *range(8, ROWS)]),
    "ISO 8601 with a zone": table(row="{d:%Y-%m-%dT%H:%M:%S}.000+05:30,{u},{y}"),
    "pidnn export": table("time,setpoint,Level,Valve,mode", "{d:%Y-%m-%dT%X.%f}Z,5,{y},{u},auto"),
    "day first": table(row="{d:%d/%m/%Y %H:%M:%S},{u},{y}"),
    "month first": table(row="{d:%m/%d/%Y %I:%M:%S %p},{u},{y}"),
    "dotted date": table("Zeit;Valve;Level", "{d:%d.%m.%Y %H:%M:%S};{u};{y}"),
    "month by name": table(row="{d:%d-%b-%Y %H:%M:%S},{u},{y}"),
    "month by name, between spaces": table(row="{d:%d %b %Y %H:%M:%S},{u},{y}"),
    "month's full name first": table(row="{d:%B %d %Y %I:%M:%S %p},{u},{y}"),
    "date and time apart": table("id,date,time,Valve,Level", "{k},{d:%Y-%m-%d},{d:%X},{u},{y}"),
    "time of day alone": table(row="{d:%X},{u},{y}"),
    "milliseconds": table("Time (ms),Valve,Level", "{t}000,{u},{y}"),
    "epoch nanoseconds": table("timestamp,Valve,Level", "1700000{t:03}000000000,{u},{y}"),
    "minutes in German": "Zeit (Minuten),Valve,Level\n"
    + "".join(f"{k / 6},{VALVE[k]},{LEVEL[k]}\n" for k in range(ROWS)),
    "a unit in a description": table("time,Valve,Level\nscan every 5 min,opening,height"),
    "a unit after a comma": table("time, s;Valve, %;Level, mm", "{t};{u};{y}"),
    "packed stamps": table(row="{d:%Y%m%d%H%M%S},{u},{y}"),
    "packed time of day": table(row="{d:%H%M%S},{u},{y}"),
    "dotted time of day": table(row="{d:%H.%M.%S},{u},{y}"),
    "dotted date and time": table(row="{d:%d.%m.%Y %H.%M.%S},{u},{y}"),
    "minutes and seconds": table("Time (mm:ss),Valve,Level", "{d:%M:%S},{u},{y}"),
    "the start of a batch": table("batch,time,Valve,Level", "{d:%Y-%m-%d %H}:00:00,{t},{u},{y}"),
    "a run time beside the clock": table("time,Valve,run time,Level", "{t},{u},{k},{y}"),
    "a clock for each tag": table("Time,Valve,Time,Level", "{d},{u},{d},{y}"),
    "a last change beside the clock": table(
        "time,Valve,last change,Level", "{d},{u},{d:%Y-%m-%d %H}:00:00,{y}"
    ),
    "two time zones": table("Local,Valve,UTC,Level", "{d}+00:00,{u},{d}+01:00,{y}"),
    "dotted date, month first": table("Date,Time,Valve,Level", "03.1{d.day}.24,{d:%X},{u},{y}"),
    "a unit with a one": table("Time [1ms],Valve,Level", "{t}000,{u},{y}"),
    "no unit in the brackets": table("Time (elapsed),Valve,Level"),
    "another tag's quality": table("time,Valve,Level,Level2 quality", "{t},{u},{y},Bad"),
    "a verdict on something else": table("time,Valve,Level,Product", "{t},{u},{y},Bad"),
    "a status that is no verdict": table("time,Valve,Level,State", "{t},{u},{y},Baden"),
    "tags stacked": STACKED,
    "tags in turn": table("Tag,DateTime,Value,Quality", "Valve,{d},{u},Good\nLevel,{d},{y},Good"),
    "spreadsheet days": "Time,Valve,Level\n"
    + "".join(f"{45000.5 + k / 8640},{VALVE[k]},{LEVEL[k]}\n" for k in range(ROWS)),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_however_it_was_saved_it_reads_the_same(read, content):
    assert_clean(read(content))


def test_with_no_header_columns_go_by_number_and_the_first_is_the_clock(read):
    assert_clean(read(table("", "{t}.29\t{u}\t{y}"), ["2", "3"]))
    with pytest.raises(UsageError, match="no header, so give a column's number, from 1 to 3"):
        read(table(""))


@pytest.mark.parametrize("names", [("FIC-101", "Tank 12"), ("101OP", "101PV"), ("Mar 1", "2a")])
def test_tags_that_look_like_numbers_or_dates_are_names(read, names):
    assert_clean(read(table(",".join(["time", *names])), names))


def test_details_above_a_table_with_no_header_are_not_its_names(read):
    assert_clean(read(table("Rig\tHeater\nUser\tlab", "{t}\t{u}\t{y}"), ["2", "3"]))


def test_a_historian_export_with_five_title_rows(read):
    top = (
        "PROCESSDATA\tFIC1 Data\tyyyy-MM-dd HH:mm:ss\n4\t10\t2024-02-01 23:55:00\t60\n"
        "tagname\tFIC1.MV\tFIC1.PV\tFIC1.SV\tMODE\ndesc\t阀位\t流量\t设定值\tAut\nfsMax=3.1\tfsMin=0\tL=24"
    )
    content = table(top, "{d}\t{u}\t{y}\t48\t1")
    assert_clean(read(content, ["fic1.mv", "FIC1.PV"]))
    assert_clean(read(content, ["阀位", "流量"]))


def test_latin_1_names_are_kept_and_a_dead_sensor_is_refused_by_name(read):
    header = "Datum & Uhrzeit\tWärme [ Wh]\tTemperatur 1 [ °C]\tTemperatur 5 [ °C]"
    content = (
        table(header, "{d:%d_%m_%Y %X}\t{u}\t{y}\t888.8\t").replace(".", ",").replace("_", ".")
    )
    log = read(content.encode("latin-1"), ["wärme", "Temperatur 1"])
    assert_clean(log)
    assert log.names == ("Wärme [ Wh]", "Temperatur 1 [ °C]")
    with pytest.raises(PidnnError, match=r"'Temperatur 5 \[ °C\]' is constant at 888.8"):
        read(content.encode("latin-1"), ["2", "4"]).require_movement()


@pytest.mark.parametrize("header", [True, False])
def test_a_workbook_reads_as_its_numbers(tmp_path, header):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the test"])
    sheet = book.create_sheet("Data")
    if header:
        sheet.append(["When", "Valve", "Level"])
    for k in range(ROWS):
        sheet.append([stamp(k) if header else 10 * k, VALVE[k], LEVEL[k]])
    book.save(tmp_path / "log.xlsx")
    assert_clean(read_log(tmp_path / "log.xlsx", ["2", "3"]))
    with pytest.raises(UsageError, match="it has Sheet, Data"):
        read_log(tmp_path / "log.xlsx", ["2", "3"], sheet="other")


@pytest.mark.parametrize("bad", ["", "Bad", "#N/A", "NaN", "inf", "-9999", "12x"])
def test_a_bad_cell_is_counted_and_never_used_as_a_number(read, bad):
    log = read(table().replace(str(LEVEL[7]), bad))
    assert_clean(log)
    assert "1 bad or empty cell in 'Level'" in log.notes


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), ("192", "24"), ("GOOD", "Uncertain")])
@pytest.mark.parametrize("name", ["Level quality", "LevelQuality", "Level.Status", "Quality 2"])
def test_a_value_of_bad_quality_is_not_used(read, good, bad, name):
    content = table(f"time,Valve,Level,{name}", "{t},{u},{y}," + good)
    log = read(content.replace(f"{LEVEL[7]},{good}", f"0,{bad}"))
    assert_clean(log)
    assert f"{name!r} rejects 1 row" in log.notes


def test_tags_with_times_of_their_own_are_brought_together(read):
    rows = [f"{stamp(k - 3)},{VALVE[max(k - 3, 0)]},{stamp(k)},{LEVEL[k]}" for k in range(ROWS)]
    rows += [f"{stamp(k)},{VALVE[k]},," for k in range(ROWS - 3, ROWS)]
    valve, level = read("\n".join(["Valve time,Valve,Level time,Level", *rows])).record(1)
    assert (valve[3:, 0].tolist(), level[3:, 0].tolist()) == (VALVE, LEVEL)


def test_a_long_outage_of_the_output_is_not_filled(read):
    rows = [f"{k},{k % 7 if k < 40 else '#N/A'},{k}" for k in range(200)]
    assert np.isnan(read("\n".join(["time,Valve,Level", *rows])).record(1)[0][40:]).all()


def test_an_output_that_is_logged_when_it_changes_is_held_to_the_end(read):
    content = table("Tag,DateTime,Value", "Level,{d},{y}") + table("", "Valve,{d},{u}", (0, 20, 40))
    assert read(content).record(1)[0][:, 0].tolist() == VALVE


@pytest.mark.parametrize(
    ("content", "doubt", "unit", "period"),
    [
        (table(row="0:{k:02},{u},{y}"), "hours:minutes or minutes:seconds", "s", 1),
        (table("Time [m],Valve,Level"), "the unit 'm'", "min", 600),
        (table("Time run 2 min,Valve,Level"), "the unit '2 min'", "min", 600),
        (table(row="0.33{k:03},{u},{y}"), "steps of 1e-05", "d", 0.864),
        (table(row="45356.{k:03},{u},{y}"), "a spreadsheet's days", "d", 86.4),
    ],
    ids=range(5),
)
def test_a_clock_whose_unit_is_in_doubt_says_so(read, content, doubt, unit, period):
    assert doubt in read(content).doubt
    told = read(content, time_unit=unit)
    assert (told.period, told.doubt) == (pytest.approx(period), "")


def test_cells_shown_in_per_cent_read_as_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["time", "Valve", "Level"])
    for k in range(ROWS):
        book.active.append([10 * k, VALVE[k] / 100, LEVEL[k]])
        book.active.cell(k + 2, 2).number_format = "0.0%"
        book.active.cell(k + 2, 3).number_format = '0.0"%"'
    book.save(tmp_path / "log.xlsx")
    assert_clean(read_log(tmp_path / "log.xlsx", ["valve", "level"]))


def test_a_second_log_is_read_by_the_firsts_names(read):
    swapped = table("time,Level,Valve", "{t},{y},{u}")
    assert_clean(read(swapped, ["2", "3"], known_as=["Valve", "Level"]))


def test_a_row_with_a_stray_separator_is_left_out(read):
    log = read(table().replace("\n70,10.0", "\n70,10,0"))
    assert_clean(log)
    assert "1 row with no readable time left out" in log.notes


def test_restarting_time_is_kept_as_separate_runs(read):
    log = read(table() + table("", "{t}.4,{u},{y}"))
    level = log.even(slice(1, 2))[:, 0]
    assert level[:ROWS].tolist() == level[-ROWS:].tolist() == LEVEL
    assert np.isnan(level[ROWS:-ROWS]).all()
    assert any("restarts 1 time" in note for note in log.notes)


def test_a_move_while_the_pv_is_silent_keeps_its_time(read):
    content = table("Tag,DateTime,Value", "Level,{d},{y}", [*range(12), *range(28, ROWS)])
    valve, _ = read(content + table("", "Valve,{d},{u}", (0, 20, 40))).record(1)
    assert valve[:, 0].tolist() == VALVE


def test_a_table_that_begins_too_late_is_refused_with_the_limit(read):
    with pytest.raises(UsageError, match="first 400 rows"):
        read("a note\n" * 500 + table())


def test_a_long_gap_is_reported_and_not_filled(read):
    log = read(table(rows=[*range(20), *range(45, ROWS)]))
    assert np.isnan(log.even(slice(1, 2))[20:-15]).all()
    assert "1 gap in time, the longest 260 s" in log.notes


def test_the_row_before_a_step_at_the_first_time_stamp_is_kept(read):
    valve = read(table().replace("Level\n", "Level\n0,0,1200\n")).even(slice(1), held=True)
    assert valve[:, 0].tolist() == [0, *VALVE]


def test_uneven_rows_are_resampled_with_the_output_held(read):
    times = np.cumsum(np.random.default_rng(0).uniform(0.2, 2, 200))
    log = read("t,valve,level\n" + "".join(f"{t},{int(t > 100)},{3 * t}\n" for t in times))
    assert np.diff(log.even(slice(1, 2))[:-1, 0]) == pytest.approx(3 * log.period)
    assert set(log.even(slice(1), held=True)[:, 0]) == {0, 1}


def test_a_clock_coarser_than_the_rows_still_gives_their_period(read):
    log = read(table(row="{d:%Y-%m-%d %H:%M},{u},{y}"))
    assert_clean(log)


def test_no_clock_is_not_guessed_from_an_index_or_a_temperature(read):
    content = table("n,T1,Valve,Level", "{k},{t},{u},{y}")
    assert not read(content).timed
    assert_clean(read(content, period=10))
    assert_clean(read(content, time=["t1"]))
    assert_clean(read(content + "Mean,1,2,3\n", period=10))


def test_an_ambiguous_comma_is_asked_about(read):
    content = "time\tValve\tLevel\n" + "".join(f"{k}\t{k}\t1,{200 + k}\n" for k in range(ROWS))
    with pytest.raises(UsageError, match=r"'1,200'.*--decimal"):
        read(content)
    assert read(content, decimal=",").values[0, 1] == 1.2
    assert read(content, decimal=".").values[0, 1] == 1200


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (table(), ["valve", "levle"], "Did you mean 'Level'.*1 'time', 2 'Valve', 3 'Level'"),
        (table("time,Level,level"), ["LEVEL"], "could be column 2 and 3"),
        (table(), ["2", "valve"], "named twice"),
        (table().replace(".", ","), ["valve"], "3 names but the rows have 5"),
        (table("t,Level,Status", "{t},{y},Bad"), ["level"], "'Status' calls every value of"),
        (STACKED, ["valve", "flow"], "'flow' is not one of the tags 'Level', 'Valve'"),
        ("", ["a"], "no table"),
        ("time,Valve,Level\n", ["a"], "no table"),
        (b"PK\3\4 cut short", ["a"], "cannot be read as a workbook"),
        (b"\xd0\xcf\x11\xe0 old", ["a"], r"save it as \.xlsx"),
        (np.random.default_rng(0).bytes(5000), ["a"], "not text|no table"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, columns, message):
    with pytest.raises(UsageError, match=message):
        read(content, columns)
