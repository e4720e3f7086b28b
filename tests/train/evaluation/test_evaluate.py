from dataclasses import replace

import numpy as np
import pytest

from firmware_bridge.stream import replay
from runtime.events import Verdict
from runtime.watch import Watch
from tests.support import dataset, noise, small_data, small_export
from train.data import make_windows
from train.evaluation import evaluate
from train.evaluation.metrics import confusion, overall


def test_each_window_gets_the_label_that_the_runtime_gives_it():
    model, data = small_export("edge", window=300).model, small_data()
    samples = data.recordings[0].samples.copy()
    samples[3000:6000] *= 50
    samples[9000:12_000] = 2
    recording = replace(data.recordings[0], samples=samples)
    data = replace(data, recordings=(recording,), devices=(("router",),))
    result, watch = evaluate(model, make_windows(data, data.spans(), 300)), Watch(model)
    labels = [
        event.label for batch in replay(recording, 5000) for event in watch.feed(batch) if isinstance(event, Verdict)
    ]
    assert [[*model.classes, "unfamiliar"][index] for index in result.predicted] == labels
    assert result.accuracy == labels.count("service") / 100 and confusion(result)[0][-1] == 20
    assert overall(result)["hostile_accuracy"] == pytest.approx(0.8 - labels.count("botnet") / 100)


def test_an_unfamiliar_window_is_anomalous_to_an_anomaly_detector():
    data = dataset(noise("a", "anomalous", 3000, level=100), noise("b", "normal", 10), hostile=("anomalous",))
    data = replace(data, classes=("normal", "anomalous"))
    result = evaluate(small_export("baseline", window=300).model, make_windows(data, data.spans(), 300))
    assert np.all(result.unfamiliar) and result.accuracy == 1
