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
