"""Odd stretches in the normal data must not leave a model deaf."""

from itertools import pairwise

import numpy as np
import pytest

from export.to_onnx.build import build
from firmware_bridge.stream import replay
from runtime.events import Alarm
from runtime.watch import Watch
from tests.support import dataset, noise
from train.data.windows import make_windows
from train.evaluation.thresholds import fit_alarm_settings
from train.models import MODELS
from train.models.fit import fit, prepare


def alarms(model, data, recording):
    split = prepare(data, 30, MODELS[model].normal_only)
    watch = Watch(build(fit(model, split, 42), split).model)
    return [event for batch in replay(recording, 100.0) for event in watch.feed(batch) if isinstance(event, Alarm)]


def test_held_out_normal_data_that_looks_hostile_still_leaves_an_alarm_possible():
    normal = noise("normal", "good", 3600)
    normal.samples[2500:3080] += 1
    attack = noise("attack", "bad", 3600, level=2)
    assert alarms("edge", dataset(normal, attack), attack)


@pytest.mark.parametrize("burst", [860, 2700, 3400])
def test_a_burst_of_normal_work_anywhere_leaves_baseline_its_hearing(burst):
    normal = noise("normal", "normal", 3600, level=5)
    normal.samples[burst : burst + 150] += 4
    assert alarms("baseline", dataset(normal, hostile=()), noise("attack", "", 1500, level=5.4))


@pytest.mark.parametrize("rate_hz", [1.0, 100.0])
def test_a_tighter_budget_or_a_worse_model_raises_the_threshold(rate_hz):
    data = dataset(noise("normal", "good", 30_000, rate_hz=rate_hz))
    windows, random = make_windows(data, data.spans(), 30), np.random.default_rng(0)
    good, poor = random.beta(1, 30, len(windows)), random.beta(1, 1, len(windows))
    by_budget = [fit_alarm_settings(windows, good, budget) for budget in (0.01, 1, 5, 20)]
    for strict, loose in pairwise(by_budget):
        assert strict.threshold > loose.threshold and strict.allowance > loose.allowance
    assert fit_alarm_settings(windows, poor, 1).threshold > by_budget[1].threshold
