"""`powerrt calibrate`, on made-up devices and sensors."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

from firmware_bridge import Recording
from firmware_bridge.files import write_recording
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from runtime.calibration import calibrate
from runtime.model import DEMO
from tests.support import ROOT, alarm_ends, baseline_of, events, refusal, run, saved, steady

RATE_HZ = 200.0


def state(name, size, seed):
    """An idle state with white noise, or a busy one with slow swings."""
    noise = steady(1, size, seed) - 1
    return np.float32(2 + noise if name == "idle" else 5 + lfilter([1], [1, -0.8], noise))


@cache
def exported():
    return baseline_of(state("idle", 60_000, 0), state("busy", 60_000, 0), rate_hz=RATE_HZ)[0]


def second_sensor(samples, gain=1.08, offset=-0.3):
    return samples * np.float32(gain) + np.float32(offset)


def recorded(folder, name, samples, rate_hz=RATE_HZ):
    return write_recording(Recording(name, samples, rate_hz, "W"), folder, name)


@pytest.mark.parametrize("seed", range(20))
def test_a_calibrated_sensor_is_quiet_in_every_state(seed):
    random, model = np.random.default_rng(seed), exported().model
    gain, offset = random.uniform(0.9, 1.1), random.uniform(-0.3, 0.3)
    names = [["idle"], ["busy"], ["idle", "busy"]][seed % 3]
    stretches = [second_sensor(state(name, 15_900, seed + 1), gain, offset).reshape(-1, 300) for name in names]
    scale, shift, _ = calibrate(model.card, stretches, [])
    assert scale * gain == pytest.approx(1, abs=0.03 if len(names) == 1 else 0.002)
    for name in ("idle", "busy"):
        later = second_sensor(state(name, 9000, 99), gain, offset)
        assert not alarm_ends(model, later * np.float32(scale) + np.float32(shift))


def test_the_printed_options_silence_a_second_sensor_on_a_port_and_in_a_replay(tmp_path):
    model = saved(exported(), tmp_path / "model.onnx")
    with VirtualPlug([Recording("second", second_sensor(state("busy", 200_000, 1)), RATE_HZ, "W")], speed=40) as plug:
        done = run("powerrt", "calibrate", "--port", plug.path, "--model", model)
    assert "'normal at 5 W'" in done.stderr
    later = recorded(tmp_path, "later", second_sensor(state("idle", 6000, 2)))
    watch = "powerrt", "--model", model, "--replay", later, "--json"
    assert events(run(*watch).stdout, "alarm") and not events(run(*watch, *done.stdout.split()).stdout, "alarm")
    again = run("powerrt", "calibrate", "--replay", later, "--model", model, *done.stdout.split()).stdout.split()
    assert np.float32(again[1::2]) == pytest.approx(np.float32(done.stdout.split()[1::2]), abs=0.1)


def test_two_levels_of_a_slow_plug_give_its_gain(tmp_path):
    model = saved(baseline_of(steady(0.7, 2400), steady(6.5, 2400))[0], tmp_path / "model.onnx")
    files = [recorded(tmp_path, str(level), second_sensor(steady(level, 120, 1), 1.1, 0.1), 1) for level in (0.7, 6.5)]
    printed = run("powerrt", "calibrate", "--model", model, "--replay", files[0], "--replay", files[1]).stdout
    assert np.float32(printed.split()[1::2]) == pytest.approx([1 / 1.1, -0.1 / 1.1], abs=0.02)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.float32(2 + np.sin(np.arange(16_000))), [], "do not look like any"),
        (state("idle", 16_000, 1), ["--state", "normal at 5 W"], "do not look like 'normal at 5 W'"),
        (state("idle", 16_000, 1), ["--state", "asleep"], "choose from 'normal at 2 W'"),
        (state("idle", 16_000, 1) * 1000, ["--state", "normal at 2 W"], "check --unit"),
        (state("idle", 400, 1), [], "at least 3 s"),
        (state("idle", 16_000, 1), ["--seconds", "5"], "no effect"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(tmp_path, samples, options, message):
    model, file = saved(exported(), tmp_path / "model.onnx"), recorded(tmp_path, "second", samples)
    assert message in refusal("powerrt", "calibrate", "--model", model, "--replay", file, *options)


def test_a_simulated_model_or_one_with_no_states_calibrates_nothing(tmp_path):
    file = recorded(tmp_path, "real", steady(2, 100_000), 5000)
    old = ROOT / "tests/samples/format-1/cnn_rf.int8.onnx"
    assert "simulated data" in refusal("powerrt", "calibrate", "--model", DEMO, "--replay", file)
    assert "export the model again" in refusal("powerrt", "calibrate", "--model", old, "--replay", file)
