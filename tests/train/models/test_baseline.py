"""`baseline` on fast monitors and on slow plugs, judged by its alarms. All data is made up unless it is named."""

from dataclasses import replace

import numpy as np
import pytest

from firmware_bridge.files import read_recording
from runtime import load
from tests.support import alarm_ends, baseline_of, dataset, noise, saved, steady
from train.data.sources import Source, load_source
from train.models import MODELS
from train.models.layout import lay_out
from train.models.plug.onset import onset_detector
from train.models.plug.pretrain import fit_onset

SIZES = {1.0: 2400, 100.0: 15_000}  # The samples per state, by rate.


@pytest.mark.parametrize("rate_hz", SIZES)
@pytest.mark.parametrize("seed", range(12))
def test_a_distant_state_does_not_hide_an_anomaly_beside_a_known_one(seed, rate_hz):
    random, size = np.random.default_rng(seed), SIZES[rate_hz]
    level = random.uniform(0.5, 3)
    near, far = steady(level, size, seed), steady(level * random.uniform(5, 500), size, seed, random.uniform(0.01, 0.3))
    ramp = np.linspace(level, far.mean(), 5, dtype=np.float32)
    # The far state comes in a recording of its own, or in the same one, after the levels between have been passed.
    pieces = (
        (near, far)
        if seed % 2
        else (np.concatenate([steady(level, size // 2, seed + 50), ramp, far, ramp[::-1], near]),)
    )
    calm = steady(level, size // 2, seed + 100)
    for model in (baseline_of(*each, rate_hz=rate_hz)[0].model for each in ((near,), pieces)):
        assert not alarm_ends(model, calm)
        for rise in (0.3, level, float(ramp[1]) - level):
            assert alarm_ends(model, calm + np.float32(rise))


@pytest.mark.parametrize("rate_hz", [1.0, 9.5, 100.0])
@pytest.mark.parametrize("levels", [(0.7, 6.5), (2.0, 2.3)])
def test_changes_between_recorded_states_are_silent(levels, rate_hz):
    size = round(SIZES.get(rate_hz, 2400 * rate_hz))
    model = baseline_of(*(steady(level, size, noise=0.02) for level in levels), rate_hz=rate_hz)[0].model
    assert not alarm_ends(model, *(steady(levels[turn % 2], size // 8 + turn, 1, 0.02) for turn in range(12)))


def test_a_plug_may_stay_in_a_state_for_longer_than_it_ever_did():
    model = baseline_of(np.concatenate([steady(2 + 3 * (turn % 4), 100, turn) for turn in range(36)]))[0].model
    assert not alarm_ends(model, steady(5, 1000)) and alarm_ends(model, steady(6, 300))


def test_a_stronger_attack_on_a_plug_alarms_no_later():
    model, calm = baseline_of(steady(2, 3000))[0].model, steady(2, 900, seed=1)
    rises = np.geomspace(0.12, 100, 25, dtype=np.float32)
    ends = [alarm_ends(model, calm[:300], calm[300:] + rise)[0] for rise in rises]
    assert ends == sorted(ends, reverse=True) and ends[-1] <= 330


def test_bursts_that_leave_a_plugs_median_alone_raise_an_alarm():
    model, calm = baseline_of(steady(0.7, 2400), steady(6.5, 2400))[0].model, steady(0.7, 600, seed=1)
    assert alarm_ends(model, calm + np.float32(np.arange(600) % 3 == 0))


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda x: (10 * x).round(), {}, "steps of 1 W"),
        (lambda x: x[::60].repeat(60), {}, "change only every"),
        (lambda x: x, {"rate_hz": 0.1}, "10 s apart"),
        (lambda x: x, {"unit": None}, "--unit"),
        (lambda x: x[:720], {}, "record 20 minutes"),
    ],
)
def test_the_onset_detector_is_left_out_with_a_word_and_the_levels_still_guard(change, options, cause):
    model = baseline_of(change(steady(2, 3600, noise=0.1)), **options)[0].model
    (note,), calm = model.card.notes, change(steady(2, 900, 1, noise=0.1))
    assert "left out" in note and cause in note
    assert not alarm_ends(model, calm) and alarm_ends(model, calm * np.float32(1.5))


@pytest.mark.parametrize("rate_hz", SIZES)
def test_a_device_that_reads_the_same_for_hours_is_normal(rate_hz):
    model = baseline_of(np.float32([0.6, 0.7, 0.6]).repeat(SIZES[rate_hz]), rate_hz=rate_hz)[0].model
    flat = np.full(100_000, 0.6, np.float32)
    assert not alarm_ends(model, flat) and alarm_ends(model, flat[:600] + np.float32(0.6))


@pytest.mark.parametrize(("target", "engine"), [("cpu", "native"), ("c", "native"), ("cuda", "onnxruntime")])
def test_a_plugs_model_is_credited_and_gives_the_same_answers_everywhere(tmp_path, target, engine):
    pieces = steady(0.7, 2400), steady(6.5, 2400)
    (usual, _), (exported, _) = baseline_of(*pieces), baseline_of(*pieces, target=target)
    story = np.concatenate([steady(level, 200, 1) for level in (0.7, 0.85, 6.5, 0.7, 0.2, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(story, 120)[::7]
    answers = load(saved(exported, tmp_path / "model.onnx"), engine=engine).predict(windows)
    assert answers == pytest.approx(usual.model.predict(windows), abs=0.01) and np.ptp(answers[:, 1]) > 0.99
    assert "PowerIDS" in usual.model.card.notes[0]


@pytest.mark.parametrize(
    ("model", "rate_hz", "size", "window", "expected"),
    [
        ("baseline", 1, 3600, None, (120, 30, 10)),
        ("baseline", 9.5, 36_000, None, (1200, 300, 100)),
        ("baseline", 1, 720, None, (30, 30, 10)),
        ("baseline", 9.5, 720, None, (30, 30, 10)),
        ("edge", 1, 3600, None, (120, 30, 10)),
        ("edge", 1, 3600, 60, (60, 30, 10)),
        ("rf", 1, 3600, None, (30, 30, 10)),
        ("rf", 1, 3600, 60, (60, 60, 20)),
        ("edge", 2000, 360_000, None, (3000, None, None)),
    ],
)
def test_the_layout_suits_the_rate_the_model_and_the_amount_of_data(model, rate_hz, size, window, expected):
    data = lay_out(
        dataset(*(noise(name, name, size, rate_hz=rate_hz) for name in ("good", "bad"))), MODELS[model], window
    )
    assert (data.window, data.tail, data.hop) == expected


def test_the_stored_onset_detector_is_rebuilt_and_never_scored_on_its_own_devices(real_data):
    powerids = load_source(Source(str(real_data("powerids"))))
    stored, rebuilt = onset_detector(replace(powerids, name="mine")), fit_onset(powerids, powerids.device_names)
    assert np.array_equal(stored.feature[:31], rebuilt.feature[:31]) and len(stored.roots) == len(rebuilt.roots)
    assert onset_detector(powerids.only("tapo")) is None


def test_a_real_bulbs_doubled_idle_power_alarms_although_its_lit_state_is_known(real_data):
    (folder,) = real_data("powerids").rglob("tapo")
    idle, lit = (read_recording(folder / f"{name}.csv").samples for name in ("idle", "active"))
    model = baseline_of(idle[:-300], lit[:-300])[0].model
    assert alarm_ends(model, 2 * idle[-300:]) and not alarm_ends(model, idle[-300:], lit[-300:], idle[-300:])
