"""Writing and reading the .pwr format."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.files import read_recording, safe_name, write_recording
from firmware_bridge.recording import Recording

STORED = Recording("", np.float32([1.5, math.nan, -2, 4, 5]), 2.5, "W", (3,), ((0, "Küche, idle"), (2, "007")), True)


def same(first, second):
    fields = [{**vars(each), "name": "", "samples": each.samples.tobytes()} for each in (first, second)]
    return fields[0] == fields[1]


def test_our_format_keeps_everything_and_overwrites_nothing(tmp_path):
    first, second = (write_recording(each, tmp_path, "../a b") for each in (STORED, replace(STORED, unit=None)))
    assert (first.name, second.name, first.parent) == ("a_b.pwr", "a_b-2.pwr", tmp_path)
    assert same(read_recording(first), STORED)
    assert [safe_name(text) for text in ("..", "Küche/1", "NUL")] == ["unnamed", "Küche_1", "_NUL"]


def test_the_first_version_of_our_format_still_opens():
    assert same(read_recording(Path(__file__).parents[2] / "samples/format-1/recording.pwr"), STORED)


def test_a_half_written_tail_is_ignored_but_damage_is_not(read, tmp_path):
    data = write_recording(STORED, tmp_path, "whole").read_bytes()
    for cut in range(len(data) - 25, len(data)):
        for zeros in 0, 512:
            assert len(read(data[:cut] + bytes(zeros), "torn.pwr").samples) == 3
    for at in range(9, len(data) - 40):
        with pytest.raises(UserError, match="damaged"):
            read(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :], "damaged.pwr")


def test_a_stated_prefix_is_not_applied_to_stored_watts_and_that_is_said(tmp_path, caplog):
    path = write_recording(STORED, tmp_path, "stored")
    assert same(read_recording(path, unit="W"), STORED) and not caplog.text
    assert same(read_recording(path, unit="mW"), STORED) and "--unit mW does not apply" in caplog.text
    with pytest.raises(UserError, match="--unit says mA"):
        read_recording(path, unit="mA")


def test_no_reading_is_nan_in_every_format(read, tmp_path):
    values = np.float32([1.5, 9.91e37, 9.9e37, -9.9e37, 2.5])
    np.save(tmp_path / "array.npy", values)
    lines = [("", "{}\n"), ("t (s), Power (uW)\n", "0, {}\n"), ("", "Power: {} kW\n"), ("", '{{"power":{}}}\n')]
    recordings = [read(header + "".join(map(line.format, values.tolist()))) for header, line in lines]
    recordings += map(
        read_recording, [tmp_path / "array.npy", write_recording(Recording("", values, 1, "W"), tmp_path, "a")]
    )
    for recording in recordings:
        assert np.isnan(recording.samples).tolist() == [False, True, True, True, False]
