"""Recording live batches."""

import subprocess
import sys

import numpy as np
import pytest

from firmware_bridge.files import read_recording
from firmware_bridge.files.recorder import record
from firmware_bridge.stream import Block, Gap


def block(source="a", rate_hz=10):
    return Block(source, np.ones(4, np.float32), rate_hz, "W", False)


def test_record_keeps_the_label_and_gaps_and_stops_on_time(tmp_path):
    batches = [[Gap("a", "")], [block(), Gap("a", "")], [], *[[block(), block("b")]] * 9]
    paths = record(iter(batches), "a/b c", tmp_path, 1.0, sources=2)
    first, second = map(read_recording, paths)
    assert {path.parent for path in paths} == {tmp_path / "a_b_c"}
    assert (len(first.samples), len(second.samples), first.gaps, first.labels) == (10, 10, (4,), ((0, "a/b c"),))


def test_record_starts_a_new_file_at_a_new_rate(tmp_path):
    paths = record([[block()], [block(rate_hz=20)]], "idle", tmp_path, None)
    assert [read_recording(path).rate_hz for path in paths] == [10, 20]


@pytest.mark.parametrize(
    ("failure", "message"),
    [("os.kill(os.getpid(), 9)", ""), ("resource.setrlimit(resource.RLIMIT_FSIZE, (13_000, 13_000))", "is readable")],
)
def test_a_kill_or_a_full_disk_keeps_what_was_recorded(tmp_path, failure, message):
    script = f"""
import os, pathlib, resource, sys, numpy
from firmware_bridge.files.recorder import record
from firmware_bridge.stream import Block
def batches():
    for number in range(9):
        if number == 3: {failure}
        yield [Block("a", numpy.ones(1000, "f4"), 1000, "W", False)]
record(batches(), "idle", pathlib.Path(sys.argv[1]), None)
"""
    assert message in subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True).stderr
    assert len(read_recording(next(tmp_path.glob("idle/*"))).samples) == 3000
