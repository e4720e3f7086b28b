import json
import math
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.files import read_recording
from firmware_bridge.files.text.blocks import MAX_LINE
from firmware_bridge.files.text.delimited import read_table

EXPORTS = Path(__file__).parents[4] / "shared/data/exports"
WATTS = [1.25, 1.5, 0.875, 2.0625, 1.75]
CLEAN = "Time (ms),Current (mA),Power (mW)\n" + "".join(f"{2 * n}.0,7.5,{1000 * w}\n" for n, w in enumerate(WATTS))
HEAD, BODY = CLEAN.split("\n", 1)


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "decoded of tabs": CLEAN.replace(",", "\t\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "time_ms current_mA power_mW\n" + BODY.replace(",", "   "),
    "commas for both": CLEAN.replace(".", ","),
    "quoted decimal commas": "".join(
        '"' + line.replace(",", '","').replace(".", ",") + '"\n' for line in CLEAN.splitlines()
    ),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Bench 3, run 2\nRate,500,\nSaved 2024-01-02 10:00:00,,\n" + CLEAN,
    "comments": "# made by a script\n#" + HEAD + "\n" + BODY + "# end\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "row of units": "Time,Current,Power\nms,mA,mW\n" + BODY,
    "units in cells": "Time,Power\n" + "".join(f"{2 * n} ms,{1000 * w} mW\n" for n, w in enumerate(WATTS)),
    "totals": CLEAN + "Total,37.5,7437.5\n",
    "ISO times": "timestamp,power_W\n"
    + "".join(f"2025-01-01T00:00:00.00{2 * n}+01:00,{w}\n" for n, w in enumerate(WATTS)),
    "local dates": "Time;Watts\n" + "".join(f"1/2/2025 1:00:00,00{2 * n} PM;{w}\n" for n, w in enumerate(WATTS)),
    "Unix time": "ts,power_W\n" + "".join(f"{1_700_000_000_000 + 2 * n},{w}\n" for n, w in enumerate(WATTS)),
    "Joulescope": "#time,current,voltage,power,charge,energy\n"
    + "".join(f"{n / 500},1,1,{w},0,0\n" for n, w in enumerate(WATTS)),
    "serial monitor": "".join(
        f"10:00:00.00{2 * n} -> Bus: 5 V\n10:00:00.00{2 * n} -> Power: {w} W\n" for n, w in enumerate(WATTS)
    ),
    "Tasmota": "".join(f'10:00:00.00{2 * n} MQT: x = {{"ENERGY":{{"Power":{w}}}}}\n' for n, w in enumerate(WATTS)),
    "JSON lines": "".join(json.dumps({"t_ms": 2 * n, "power_W": w}) + "\n" for n, w in enumerate(WATTS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(read, form):
    recording = read(FORMS[form])
    assert (recording.samples.tolist(), recording.rate_hz, recording.unit, recording.gaps) == (WATTS, 500, "W", ())


@pytest.mark.parametrize(
    "text", ["1.5\n2.05\n-3", "\ufeff1.5\r\n\r\n2.05\r\n-3\r\n", "power\n1,5\n2,05\n-3\n", "1,5\n2,05\n-3\n"]
)
def test_a_single_column_states_neither_rate_nor_unit(read, text):
    assert (read(text).samples.tolist(), read(text).rate_hz, read(text).unit) == (
        pytest.approx([1.5, 2.05, -3]),
        None,
        None,
    )
    stated = read(text, rate_hz=10, unit="mA")
    assert (stated.samples[0], stated.rate_hz, stated.unit) == (pytest.approx(0.0015), 10, "A")


@pytest.mark.parametrize("bad", ["nan", "n/a", "#DIV/0!", "ovf"])
def test_unreadable_values_keep_their_place(read, bad):
    for text in f"{bad}\n1\n{bad}\n2\n", f"t,power\n0,{bad}\n1,1\n2,\n3,2\n":
        assert read(text).samples == pytest.approx([math.nan, 1, math.nan, 2], nan_ok=True)


def test_labels_stay_text(read):
    assert read("power,Under_Attack\n1,01\n2,01\n3,1.0\n4,nan\n").labels == ((0, "01"), (2, "1.0"), (3, "nan"))


def timed(read, times):
    return read("time_us,power\n" + "".join(f"{time:.0f},1\n" for time in times))


def test_missing_rows_are_gaps_and_jitter_is_not(read):
    even = np.arange(2000) * 1000.0
    bunched = np.maximum.accumulate(even + np.random.default_rng(0).exponential(1000, len(even)))
    for times in even, bunched, even // 5000 * 5000, (even + 2**32 - 5e5) % 2**32:
        assert (timed(read, times).gaps, timed(read, times).rate_hz) == ((), pytest.approx(1000, rel=0.005))
    assert timed(read, np.delete(even, [1, 700, 701])).gaps == (1, 699)
    assert timed(read, np.delete(bunched, range(700, 750))).gaps == (700,)
    assert timed(read, np.concatenate([even, even])).gaps == (2000,)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("", {}, "no samples"),
        (HEAD, {}, "no samples"),
        ("a,b\n1,2\n", {}, "--column from 'a', 'b'"),
        ("1,5\n2,5\n", {}, "decimal"),
        (CLEAN, {"column": "volts"}, "called 'volts'"),
        (CLEAN, {"rate_hz": 100}, "500 Hz, but --rate says 100"),
        (CLEAN, {"unit": "W"}, "in mW, but --unit says W"),
        ("current\n1\n", {"unit": "W"}, "is a current"),
        ("t,power\n0,1,5\n", {}, "semicolons"),
        ('t,power\n0,973\n1,"1,002"\n', {}, "thousands"),
        ("t;power\n0;973\n1;1.002\n", {}, "thousands"),
        ("t,power\n3,1\n2,1\n1,1\n", {}, "backwards"),
        pytest.param("1" * (MAX_LINE + 1), {}, "line of over", id="long line"),
        ("1\n", {"name": "trace.npy"}, "numpy.save"),
        ("1\n", {"name": "trace.ppk2"}, "not a whole"),
        ("1\n", {"name": "trace.pwr"}, "not a powerrt recording"),
        ("powerrt\n\x02", {"name": "trace.pwr"}, "upgrade powerrt"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, options, words):
    with pytest.raises(UserError, match=rf"trace\..*{words}"):
        read(content, **options)


def test_any_damage_gives_a_recording_or_a_message(read):
    random = np.random.default_rng(0)
    for text in list(FORMS.values()) * 12:
        characters = list(text)
        for at in random.integers(len(text), size=random.integers(1, 12)):
            characters[at] = str(random.choice([*',;\t\n"#:.-e0{} ', "", "nan"]))
        with suppress(UserError):
            assert len(read("".join(characters)[: random.integers(2 * len(text))]).samples)


@pytest.mark.parametrize("header", ["", ",".join(map(str, range(300))) + ",label\n"])
def test_a_table_of_windows(tmp_path, header):
    windows = np.random.default_rng(0).normal(2, 1, (20, 300))
    (tmp_path / "t.csv").write_text(header + "".join(",".join(map(repr, row)) + ",idle\n" for row in windows.tolist()))
    table = read_table(tmp_path / "t.csv")
    assert table.header[-1] == ("label" if header else "301")
    assert np.array_equal([table.numbers(row[:-1]) for row in table.rows], windows)


def test_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1500], [2500]], np.int16))
    assert read_recording(tmp_path / "a.npy", unit="mW").samples.tolist() == [1.5, 2.5]
    for array in np.ones((2, 3)), np.array([{}], object):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(UserError, match=r"a\.npy"):
            read_recording(tmp_path / "a.npy")


def test_ppk2(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.ppk2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata.json", '{"metadata":{"samplesPerSecond":1000},"formatVersion":2}')
        archive.writestr("session.raw", np.array([(250, 7), (500, 7)], "<f4,<u2").tobytes())
    recording = read_recording(tmp_path / "a.ppk2")
    assert (recording.samples.tolist(), recording.rate_hz, recording.unit) == (pytest.approx([25e-5, 5e-4]), 1000, "A")
    monkeypatch.setattr("firmware_bridge.files.ppk2.MAX_UNPACKED_BYTES", 11)
    with pytest.raises(UserError, match="over the limit"):
        read_recording(tmp_path / "a.ppk2")


@pytest.mark.skipif(not EXPORTS.is_dir(), reason="needs the monitors' exports in ../shared")
@pytest.mark.parametrize(
    ("pattern", "count", "rate_hz", "unit", "first"),
    [
        ("ina219*", 8, 1, None, 9.16),
        ("joulescope*", 62, 2, "W", 1.92239),
        ("lpm01a*", 4720, 1000, "A", 14.06e-6),
        ("monsoon*5khz*", 40, 5000, "W", 0.0880591),
        ("monsoon*comma*", 1505, 50, "W", 0.691763),
        ("ppk2*.csv", 2000, 10_000, "A", 170.161e-6),
        ("*.ppk2", 208_624, 10_000, "A", 170.161e-6),
        ("tasmota*", 3, 0.1, "W", 194.069),
    ],
)
def test_files_as_monitors_save_them(pattern, count, rate_hz, unit, first):
    recording = read_recording(next(EXPORTS.glob(pattern)))
    assert (np.isfinite(recording.samples).sum(), recording.unit, recording.gaps) == (count, unit, ())
    assert (recording.rate_hz, recording.samples[0]) == (
        pytest.approx(rate_hz, rel=0.003),
        pytest.approx(first, rel=1e-5),
    )
