"""Recording live batches."""

import subprocess
import sys
import time
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from firmware_bridge.files import read_recording, recorder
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


def record_quarters(monkeypatch, folder, script, seconds, sources=1):
    """Record one batch every quarter of a simulated second. Return the lengths, the shortfalls and the time taken."""
    now, short = 0.0, {}

    def batches():
        nonlocal now
        for batch in chain(script, repeat([], 4000)):
            now += 0.25
            yield batch

    monkeypatch.setattr(recorder, "time", SimpleNamespace(monotonic=lambda: now, strftime=time.strftime))
    paths = record(batches(), "idle", folder, seconds, sources, short.__setitem__)
    return [len(read_recording(path).samples) for path in paths], short, round(now)


UP, DOWN = [block(rate_hz=16)], [Gap("a", "disconnected", down=True)]


@pytest.mark.parametrize(
    ("script", "seconds", "expected"),
    [
        ([UP] * 7 + [DOWN], 5, ([28], {"a": 1.75}, 22)),
        ([UP] * 7 + [DOWN] * 3000, 5, ([28], {"a": 1.75}, 22)),
        ([UP] * 7 + [DOWN], 100, ([28], {"a": 1.75}, 100)),
        ([UP] * 7 + [DOWN] + [[]] * 60 + [UP] * 99, 5, ([80], {}, 20)),
        ([DOWN], 5, ([], {"a": 0}, 60)),
    ],
)
def test_a_port_that_stays_down_is_given_up(monkeypatch, tmp_path, script, seconds, expected):
    assert record_quarters(monkeypatch, tmp_path, script, seconds) == expected


def test_a_short_unplug_of_one_port_among_several_is_ridden_out(monkeypatch, tmp_path):
    script = [UP, DOWN] + [[block("b", 16)]] * 20 + [UP] * 20
    assert record_quarters(monkeypatch, tmp_path, script, 2, sources=2)[:2] == ([32, 32], {})


def test_unscaled_samples_after_a_replug_start_no_second_file(tmp_path):
    unscaled = [block()._replace(unit=None, provisional=True)]
    [path] = record([[block()], DOWN, unscaled, [block()], DOWN, unscaled], "idle", tmp_path, None)
    assert (len(read_recording(path).samples), read_recording(path).gaps) == (8, (4,))


def test_the_command_says_how_much_it_recorded_before_its_port_went(terminal, tmp_path):
    script = "import firmware_bridge.files.recorder as r, runtime.cli as cli; r.GIVE_UP_SECONDS = 0.5; cli.main()"
    options = ["--port", terminal.path, "--label", "idle", "--seconds", "2", "--rate", "10", "--unit", "W"]
    command = [sys.executable, "-c", script, "record", *options, "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Recording" in process.stderr.readline()
            terminal.write(b"2.5\n" * 5)
            assert "no data" in process.stderr.readline()
            terminal.close()
            out, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 1 and "recorded only 0.5 s of 2 s" in errors
    assert read_recording(Path(out.strip())).samples.tolist() == [2.5] * 5


def test_a_label_and_a_name_that_are_not_utf8(tmp_path):
    [path] = record([[block("K\udcfcche")]], "K\udcfcche", tmp_path, None, sources=2)
    assert path.parent.name == "K_che" and read_recording(path).labels == ((0, "K\ufffdche"),)
