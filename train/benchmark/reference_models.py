"""Other people's detectors, which the benchmark can score beside ours. They are not exported."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from firmware_bridge import Floats
from runtime import Predict
from train.data import Dataset, Split, Windows, make_windows
from train.data.splits import merge_adjacent
from train.features.paper import NAMES, paper_features
from train.models import MODELS, ModelSpec, spec_of
from train.onnx_builder import graph_function


def powerids_rf(parts: Split, seed: int) -> Predict:
    """Fit the PowerIDS authors' forest. It holds nothing back for validation, and reads only the labelled samples."""
    length, spans = parts.train.tail, merge_adjacent([*parts.train.spans, *parts.validation.spans])
    train, features = make_windows(parts.train.data, spans, length), _features(parts.train, length, 5)
    forest = RandomForestClassifier(100, class_weight="balanced", random_state=seed)
    forest.fit(train.map(features), train.labels)
    return lambda windows: forest.predict_proba(features(windows))


def isolation_forest(parts: Split, seed: int) -> Predict:
    """Fit an isolation forest on the paper's features of the normal windows."""
    features = _features(parts.train, parts.train.length, len(NAMES))
    forest = IsolationForest(random_state=seed).fit(parts.train.normal.map(features))

    def predict(windows: Floats) -> Floats:
        anomaly = -forest.score_samples(features(windows))
        return np.stack([1 - anomaly, anomaly], axis=1)

    return predict


def _features(windows: Windows, length: int, count: int) -> Predict:
    rate_hz = windows.data.rate_hz
    function = graph_function(length, lambda g: g.op.Concat(*list(paper_features(g, rate_hz).values())[:count], axis=1))
    return lambda samples: function(np.ascontiguousarray(samples[:, -length:]))


class Reference(NamedTuple):
    """A function that fits a detector on a split with a seed, and whether it learns from normal windows alone."""

    fit: Callable[[Split, int], Predict]
    normal_only: bool = False


REFERENCE_MODELS = {"powerids_rf": Reference(powerids_rf), "isolation_forest": Reference(isolation_forest, True)}


def model_of(name: str, data: Dataset, window: int | None) -> ModelSpec | None:
    """Return one of our models or of the user's, or None for a reference model."""
    return None if name in REFERENCE_MODELS else spec_of(name, data, window)


def is_normal_only(name: str) -> bool:
    """Tell whether the named model learns from normal windows alone."""
    spec = REFERENCE_MODELS.get(name) or MODELS.get(name)
    return bool(spec and spec.normal_only)
