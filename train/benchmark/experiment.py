"""One cell of the grid: fit one model on one split, and score it."""

import threading
import time

import numpy as np
import torch
from joblib import parallel_config
from msgspec import Struct, field
from threadpoolctl import threadpool_limits

from firmware_bridge.errors import UserError
from runtime.profiling.hardware import describe_machine
from runtime.profiling.timing import measure
from train.benchmark import protocols
from train.benchmark.reference_models import REFERENCE_MODELS
from train.data.dataset import Dataset
from train.data.leakage import check_leakage, seen_in
from train.data.splits import Split
from train.evaluation import metrics
from train.evaluation.alarm_metrics import alarm_figures
from train.evaluation.thresholds import appraise
from train.models.fit import check_enough, fit, for_model
from train.models.networks.training import BATCH

PER_CLASS = ("precision", "recall", "f1", "support")
ONE_AT_A_TIME = threading.Lock()  # torch has one random state a process, and a Dask worker has threads


class Experiment(Struct, frozen=True):
    regime: str
    device: str | None
    model: str
    seed: int
    fold: int | None  # None for the run that is scored on the test part
    folds: int
    window: int
    epochs: int
    max_windows: int | None = field(name="most_windows")
    as_published: bool


class Result(Struct):
    experiment: Experiment = field(name="cell")
    figures: dict[str, float] = {}
    classes: dict[str, metrics.ClassScores] = {}
    confusion: list[list[int]] = []
    curve: list[list[float]] = []  # training loss and validation accuracy, by epoch
    machine: str = ""
    skipped: str | None = None  # why this split cannot be fitted or scored


def parts_of(data: Dataset, experiment: Experiment) -> Split:
    if experiment.as_published and experiment.regime != "family":
        parts = protocols.arrange_as_published(
            data, experiment.regime, experiment.device, experiment.window, experiment.model in ("rf", "svm")
        )
        parts = (
            parts if experiment.fold is None else protocols.fold_as_published(parts, experiment.fold, experiment.folds)
        )
    else:
        parts = protocols.arrange(data, experiment.regime, experiment.device, experiment.window)
        parts = parts if experiment.fold is None else protocols.fold_of(parts, experiment.fold, experiment.folds)
        check_leakage(*parts)
    return Split(*(part.subsample(experiment.max_windows or len(part)) for part in parts))


def run_experiment(data: Dataset, experiment: Experiment) -> Result:
    """On one thread, so that neither the machine's size nor the number of jobs changes a figure."""
    kind = "baseline" if experiment.model == "isolation_forest" else experiment.model
    parts = for_model(kind, parts_of(data, experiment))
    try:
        check_enough(kind, parts)
    except UserError as error:
        return Result(experiment, skipped=str(error))
    if not len(parts.test):
        return Result(
            experiment,
            skipped=f"{parts.test.data.name} has no whole window of {experiment.window} samples left to test on",
        )
    # A forest would otherwise hand its trees back to the Dask workers, which are all waiting here.
    with ONE_AT_A_TIME, threadpool_limits(1), parallel_config("sequential"):
        torch.set_num_threads(1)
        return _score(parts, experiment)


def _score(parts: Split, experiment: Experiment) -> Result:
    train, validation, test = parts
    began, fitted = time.perf_counter(), None
    if experiment.model in REFERENCE_MODELS:
        predict = REFERENCE_MODELS[experiment.model](parts, experiment.seed)
    else:
        fitted = fit(
            experiment.model,
            train,
            validation,
            experiment.seed,
            experiment.epochs,
            scale_svm=not experiment.as_published,
        )
        predict = fitted.predictor()
    figures = {"training_s": time.perf_counter() - began, "test_windows": float(len(test))}
    answers = test.map(predict)
    figures |= metrics.overall(test, answers)
    if experiment.fold is not None:
        return Result(experiment, figures)

    figures["validation_accuracy"] = metrics.overall(validation, validation.map(predict))["accuracy"]
    own = np.array([test.data.devices[index] == (experiment.device,) for index in test.recordings])
    if experiment.regime == "lodo" and own.any():
        figures["own_accuracy"] = metrics.overall(test[own], answers[own])["accuracy"]
    if experiment.as_published:
        figures["also_trained_on"] = float(np.sum(seen_in(train, test) >= 0))
    elif fitted and experiment.regime != "lodo" and not experiment.max_windows:
        figures |= alarm_figures(appraise(fitted.card, predict, parts), predict, test)
    if test.data.converter_step:
        figures |= metrics.with_drift(test, predict, test.data.converter_step)
    examples = test.subsample(4 * BATCH).samples()
    batched = measure(predict, examples, BATCH, 0.2)
    figures |= {"seconds_a_batch": batched.p50_us / 1e6, "windows_per_s": batched.windows_per_s}
    figures["latency_us"] = measure(predict, examples, 1, 0.1).p50_us
    classes = metrics.by_class(test, answers)
    figures |= {
        f"{figure} of {name}": float(getattr(each, figure)) for name, each in classes.items() for figure in PER_CLASS
    }
    curve = fitted.weights["curve"].tolist() if fitted and "curve" in fitted.weights else []
    return Result(experiment, figures, classes, metrics.confusion(test, answers), curve, _machine())


def _machine() -> str:
    gpu = f"; networks trained on {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{describe_machine()}, PyTorch {torch.__version__}{gpu}"
