"""Figures from a model's answers on held-out windows."""

from dataclasses import replace

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from sklearn import metrics

from firmware_bridge.recording import Floats
from runtime.profiling.timing import Predict
from train.data.dataset import Windows

ROC_POINTS = np.concatenate([[0], np.geomspace(1e-3, 1, 60)])  # false positive rates
DRIFT_GAIN, DRIFT_DRAWS = 0.02, 10


class ClassScores(Struct):
    precision: float
    recall: float
    f1: float
    support: int
    auc: float | None
    roc: list[float]  # true positive rates at ROC_POINTS


def overall(windows: Windows, probabilities: Floats) -> dict[str, float]:
    """Macro figures average over the classes that the windows hold."""
    truth, predicted = windows.labels, probabilities.argmax(axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.unique(truth), average="macro", zero_division=0
    )
    is_hostile = np.isin(windows.data.classes, windows.data.hostile)
    figures = {"accuracy": np.mean(truth == predicted), "precision": precision, "recall": recall, "macro_f1": f1}
    figures["hostile_accuracy"] = np.mean(is_hostile[predicted] == windows.hostile)
    if len(np.unique(truth)) > 1:
        figures["roc_auc"] = np.mean([metrics.roc_auc_score(truth == c, probabilities[:, c]) for c in np.unique(truth)])
    if 0 < windows.hostile.sum() < len(windows):
        hostility = probabilities[:, is_hostile].sum(axis=1)
        figures["hostile_auc"] = metrics.roc_auc_score(windows.hostile, hostility)
        figures["detection_at_1pct"] = _roc(windows.hostile, hostility, np.array([0.01]))[0]
    return {name: float(value) for name, value in figures.items()}


def by_class(windows: Windows, probabilities: Floats) -> dict[str, ClassScores]:
    classes = windows.data.classes
    columns = metrics.precision_recall_fscore_support(
        windows.labels, probabilities.argmax(axis=1), labels=range(len(classes)), zero_division=0
    )
    scores = {}
    for index, (precision, recall, f1, support) in enumerate(np.transpose(columns).tolist()):
        truth, ranked = windows.labels == index, 0 < support < len(windows)
        auc = float(metrics.roc_auc_score(truth, probabilities[:, index])) if ranked else None
        roc = _roc(truth, probabilities[:, index], ROC_POINTS).round(4).tolist() if ranked else []
        scores[classes[index]] = ClassScores(precision, recall, f1, int(support), auc, roc)
    return scores


def confusion(windows: Windows, probabilities: Floats) -> list[list[int]]:
    labels = range(len(windows.data.classes))
    return metrics.confusion_matrix(windows.labels, probabilities.argmax(axis=1), labels=labels).tolist()


def with_drift(windows: Windows, predict: Predict, step: float) -> dict[str, float]:
    """Each recording scaled by up to 2% and shifted by up to `step`, averaged over ten draws."""
    random, draws, used = np.random.default_rng(0), [], set(windows.recordings.tolist())
    for _ in range(DRIFT_DRAWS):
        drifted = list(windows.data.recordings)
        for index in sorted(used):
            gain, shift = (random.uniform(-1, 1, 2) * (DRIFT_GAIN, step)).tolist()
            drifted[index] = replace(drifted[index], samples=drifted[index].samples * (1 + gain) + shift)
        moved = replace(windows, data=replace(windows.data, recordings=tuple(drifted)))
        draws.append(overall(moved, moved.map(predict)))
    kept = [name for name in ("accuracy", "hostile_auc") if name in draws[0]]
    return {f"drift_{name}": float(np.mean([draw[name] for draw in draws])) for name in kept}


def _roc(truth: NDArray, scores: NDArray, false_rates: NDArray) -> NDArray:
    """The best true positive rate that a threshold really reaches within each false positive rate."""
    false, true, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    return true[np.searchsorted(false, false_rates, side="right") - 1]
