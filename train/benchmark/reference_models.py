"""Other people's detectors, which the benchmark can score beside ours. They are not exported."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from firmware_bridge.recording import Floats
from runtime.profiling.timing import Predict
from train.data.dataset import Windows, make_windows
from train.data.splits import Split, merge_adjacent
from train.features.paper import NAMES, paper_features
from train.onnx_builder import graph_function


def powerids_rf(parts: Split, seed: int) -> Predict:
    """The PowerIDS authors' forest. It holds nothing back for validation, and reads only the labelled samples."""
    data, length = parts.train.data, parts.train.tail
    train, features = (
        make_windows(data, merge_adjacent([*parts.train.spans, *parts.validation.spans]), length),
        _features(parts.train, length, 5),
    )
    forest = RandomForestClassifier(100, class_weight="balanced", random_state=seed).fit(
        train.map(features), train.labels
    )
    return lambda windows: forest.predict_proba(features(windows))


def isolation_forest(parts: Split, seed: int) -> Predict:
    """On the paper's features of the normal windows."""
    features = _features(parts.train, parts.train.length, len(NAMES))
    forest = IsolationForest(random_state=seed).fit(parts.train[~parts.train.hostile].map(features))

    def predict(windows: Floats) -> Floats:
        anomaly = -forest.score_samples(features(windows))
        return np.stack([1 - anomaly, anomaly], axis=1)

    return predict


def _features(windows: Windows, length: int, count: int) -> Predict:
    rate_hz = windows.data.rate_hz
    function = graph_function(length, lambda g: g.op.Concat(*list(paper_features(g, rate_hz).values())[:count], axis=1))
    return lambda samples: function(np.ascontiguousarray(samples[:, -length:]))


REFERENCE_MODELS: dict[str, Callable[[Split, int], Predict]] = {
    "powerids_rf": powerids_rf,
    "isolation_forest": isolation_forest,
}
