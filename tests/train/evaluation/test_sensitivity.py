"""What export says that a model can see."""

import re

import numpy as np
import pytest

from firmware_bridge import Recording
from firmware_bridge.files import write_recording
from runtime import load
from tests.support import alarm_ends, run, steady


@pytest.mark.parametrize(("rate_hz", "size"), [(1.0, 2400), (100.0, 15_000)])
def test_the_rise_that_export_names_for_each_state_alarms_and_a_far_smaller_one_does_not(folder, rate_hz, size):
    samples = np.concatenate([steady(level, size // 2, turn) for turn in range(2) for level in (0.7, 6.5)])
    write_recording(Recording("bulb", samples, rate_hz, "W"), folder / "data/normal", "1")
    report = run("export", "--model", "baseline", "--data", "data").stdout
    found = re.findall(r"sees +normal at (\S+) W: a lasting rise of (\S+) W alarms after (\S+) s", report)
    model = load("models/baseline.float.onnx")
    assert [round(float(level), 1) for level, _, _ in found] == [0.7, 6.5]
    if rate_hz == 1:  # A slow plug shows only the level, so a rise onto the other state passes.
        assert np.float32(re.findall(r"but rises of (\S+) .*may pass", report)) == pytest.approx([5.8], abs=0.5)
    for level, rise, seconds in np.float32(found):
        before, after = steady(level, model.window, 7), steady(level, 16 * model.card.tail, 8)
        (end, *_) = alarm_ends(model, before, after + 1.3 * rise)
        assert (end - model.window) / rate_hz <= 1.5 * seconds and not alarm_ends(model, before, after + rise / 3)


def test_eighty_seconds_are_enough_and_export_says_how_little_they_prove(folder):
    for number in range(2):
        write_recording(Recording("board", steady(5, 80_000, number), 2000.0, "W"), folder / "data/normal", str(number))
    assert (
        "cannot rule out a false alarm every"
        in run("export", "--model", "baseline", "--data", "data", "--window", 7500).stdout
    )
    model, calm = load("models/baseline.float.onnx"), steady(5, 400_000, 2)
    assert not alarm_ends(model, calm) and alarm_ends(model, calm + np.float32(0.5))
