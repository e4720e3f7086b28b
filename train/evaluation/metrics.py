"""The usual classification metrics of an `Evaluation`."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from sklearn import metrics

from firmware_bridge import Floats
from train.data import Windows
from train.evaluation import Evaluation, Predictor, evaluate

ROC_POINTS = np.concatenate([[0], np.geomspace(1e-3, 1, 60)])  # The false positive rates at which a curve is kept.
DRIFT_GAIN, DRIFT_DRAWS = 0.02, 10


class ClassScores(Struct):
    """The metrics of one class against the rest."""

    precision: float
    recall: float
    f1: float
    support: int
    auc: float | None
    roc: list[float]  # The true positive rates at ROC_POINTS.


def overall(result: Evaluation) -> dict[str, float]:
    """Return the metrics of all classes together. Macro averages are over the classes that the windows hold."""
    windows, truth, present = result.windows, result.windows.labels, np.unique(result.windows.labels)
    precision, recall, f1, _ = _class_scores(result)[present].mean(axis=0)
    found = {"accuracy": result.accuracy, "precision": precision, "recall": recall, "macro_f1": f1}
    found["hostile_accuracy"] = np.mean(result.flagged == windows.hostile)
    if len(present) > 1:
        found["roc_auc"] = np.mean([metrics.roc_auc_score(truth == c, result.probabilities[:, c]) for c in present])
    if 0 < windows.hostile.sum() < len(windows):
        hostility = np.where(result.unfamiliar, 1, result.hostility)
        found["hostile_auc"] = metrics.roc_auc_score(windows.hostile, hostility)
        found["detection_at_1pct"] = _roc(windows.hostile, hostility, np.array([0.01]))[0]
    return {name: float(value) for name, value in found.items()}


def by_class(result: Evaluation) -> dict[str, ClassScores]:
    """Return the metrics of each class against the rest."""
    labels, classes, scores = result.windows.labels, result.windows.data.classes, {}
    for index, (precision, recall, f1, support) in enumerate(_class_scores(result).tolist()):
        truth, probability, has_curve = labels == index, result.probabilities[:, index], 0 < support < len(labels)
        auc = float(metrics.roc_auc_score(truth, probability)) if has_curve else None
        roc = _roc(truth, probability, ROC_POINTS).round(4).tolist() if has_curve else []
        scores[classes[index]] = ClassScores(precision, recall, f1, int(support), auc, roc)
    return scores


def confusion(result: Evaluation) -> list[list[int]]:
    """Count windows by true class and by predicted class. A last column counts unfamiliar windows, if there are any."""
    classes = len(result.windows.data.classes)
    labels = range(max(classes, result.predicted.max() + 1))
    return metrics.confusion_matrix(result.windows.labels, result.predicted, labels=labels)[:classes].tolist()


def with_drift(predictor: Predictor, windows: Windows, step: float) -> dict[str, float]:
    """Return metrics with each recording scaled by up to 2% and shifted by up to `step`, averaged over ten draws."""
    random = np.random.default_rng(0)

    def drifted(samples: Floats) -> Floats:
        gain, shift = (random.uniform(-1, 1, 2) * (DRIFT_GAIN, step)).tolist()
        return samples * (1 + gain) + shift

    draws = [overall(evaluate(predictor, windows.with_samples(drifted))) for _ in range(DRIFT_DRAWS)]
    kept = [name for name in ("accuracy", "hostile_accuracy", "hostile_auc") if name in draws[0]]
    return {f"drift_{name}": float(np.mean([draw[name] for draw in draws])) for name in kept}


def _class_scores(result: Evaluation) -> NDArray:
    """Return the precision, recall, F1 and support [classes, 4]."""
    truth, classes = result.windows.labels, range(len(result.windows.data.classes))
    return np.array(metrics.precision_recall_fscore_support(truth, result.predicted, labels=classes, zero_division=0)).T


def _roc(truth: NDArray, scores: NDArray, false_rates: NDArray) -> NDArray:
    """Return the best true positive rate that a threshold really reaches within each false positive rate."""
    false, true, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    return true[np.searchsorted(false, false_rates, side="right") - 1]
