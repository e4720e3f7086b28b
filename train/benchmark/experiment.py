"""One experiment of the grid: fit one model on one split, and score it."""

import threading
import time
from dataclasses import replace

import numpy as np
import torch
from joblib import parallel_config
from msgspec import Struct, field
from threadpoolctl import threadpool_limits

from firmware_bridge import UserError
from firmware_bridge.text import valid_unicode
from runtime.profiling.hardware import describe_machine
from runtime.profiling.timing import measure
from train.benchmark import protocols
from train.benchmark.adaptation import short_stretch, with_second_sensors
from train.benchmark.reference_models import REFERENCE_MODELS, Reference, is_normal_only, model_of
from train.data import Dataset, Split
from train.data.leakage import check_leakage, seen_in
from train.evaluation import Scorer, evaluate
from train.evaluation.alarm_metrics import alarm_metrics
from train.evaluation.describe import with_held_out_results
from train.evaluation.metrics import ClassScores, by_class, confusion, overall, with_drift
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY
from train.models import MODELS, PAPER_MODELS, ModelSpec
from train.models.fit import check_enough, fit, for_model
from train.models.fitted import Features
from train.models.layout import lay_out
from train.models.networks.training import BATCH
from train.models.plug.onset import onset_detector
from train.models.plug.pretrain import FOLDS, baseline_without
from train.models.svm import Svm

PER_CLASS = ("precision", "recall", "f1", "support")
OF_ALL_CLASSES = (
    "accuracy",
    "own_accuracy",
    "drift_accuracy",
    "uncalibrated_accuracy",
    "precision",
    "recall",
    "macro_f1",
    "roc_auc",
)
ONE_AT_A_TIME = threading.Lock()  # PyTorch has one random state per process, and a Dask worker has threads.


class Experiment(Struct, frozen=True):
    """The settings of one fit. `fold` is None for the run that is scored on the test part."""

    regime: str
    device: str | None
    model: str
    seed: int
    fold: int | None
    folds: int
    window: int | None  # None is the model's default.
    epochs: int
    max_windows: int | None = field(name="most_windows")
    as_published: bool
    false_alarms: float = FALSE_ALARMS_PER_DAY


class Result(Struct):
    """The scores of one experiment, or the reason why it was skipped."""

    experiment: Experiment = field(name="cell")
    metrics: dict[str, float] = field(default_factory=dict, name="figures")
    classes: dict[str, ClassScores] = {}
    confusion: list[list[int]] = []
    curve: list[list[float]] = []  # Each epoch's training loss and validation accuracy.
    machine: str = ""
    skipped: str | None = None
    largest_class: dict[str, float] = {}  # The scores of always naming the class that has the most test windows.


def run_experiment(data: Dataset, experiment: Experiment) -> Result:
    """Run on one thread, so that neither the machine's size nor the number of jobs changes a result."""
    normal_only = is_normal_only(experiment.model)
    parts = for_model(_split(data, experiment), normal_only)
    try:
        check_enough(parts, normal_only)
    except UserError as error:
        return Result(experiment, skipped=valid_unicode(error))
    if not parts.test:
        return Result(experiment, skipped=f"{parts.test.data.name} has no whole window left to test on")
    if normal_only and not parts.test.hostile.any():
        return Result(experiment, skipped=f"{parts.test.data.name} has no attack to test {experiment.model} on")
    # A forest would otherwise hand its trees back to the Dask workers, which are all waiting here.
    with ONE_AT_A_TIME, threadpool_limits(1), parallel_config("sequential"):
        torch.set_num_threads(1)
        result = _score(parts, experiment, _spec(data, experiment, parts))
    if not normal_only:
        result.largest_class = _largest_class(parts)
    elif len(data.classes) > 2:  # It has only two classes to tell apart, so these would flatter it beside the others.
        result.metrics = {name: value for name, value in result.metrics.items() if name not in OF_ALL_CLASSES}
    return result


def _largest_class(parts: Split) -> dict[str, float]:
    answer = np.eye(len(parts.train.data.classes), dtype=np.float32)[np.bincount(parts.test.labels).argmax()]
    found = overall(evaluate(Scorer(lambda windows: np.tile(answer, (len(windows), 1))), parts.test))
    hostile = float(parts.test.hostile.mean())  # Several attacks together may outnumber the largest class.
    return {"accuracy": found["accuracy"], "macro_f1": found["macro_f1"], "hostile_accuracy": max(hostile, 1 - hostile)}


def _split(data: Dataset, experiment: Experiment) -> Split:
    data = lay_out(data, model_of(experiment.model, data, experiment.window), experiment.window)
    where, fold = (data, experiment.regime, experiment.device, data.default_window), experiment.fold
    if experiment.regime == "adapt":
        parts = short_stretch(data.only(experiment.device or ""), data.default_window, experiment.seed)
    elif experiment.as_published and experiment.regime in ("single", "cross", "lodo"):
        spec = PAPER_MODELS.get(experiment.model)
        parts = protocols.arrange_as_published(*where, classical=bool(spec and isinstance(spec.encoder, Features)))
        parts = parts if fold is None else protocols.fold_as_published(parts, fold, experiment.folds)
    else:
        parts = protocols.arrange(*where)
        parts = parts if fold is None else protocols.fold_of(parts, fold, experiment.folds)
        check_leakage(*parts)
    return Split(*(part.subsample(experiment.max_windows) for part in parts)) if experiment.max_windows else parts


def _spec(data: Dataset, experiment: Experiment, parts: Split) -> ModelSpec | Reference:
    if not (spec := model_of(experiment.model, parts.train.data, parts.train.length)):
        return REFERENCE_MODELS[experiment.model]
    if experiment.as_published and isinstance(spec.head, Svm):
        return spec._replace(head=replace(spec.head, standardise=False))
    was_pretrained_here = spec is MODELS["baseline"] and not onset_detector(data)
    if was_pretrained_here and experiment.device and len(data.device_names) > FOLDS:
        return baseline_without(data, experiment.device)
    return spec


def _fit(parts: Split, experiment: Experiment, spec: ModelSpec | Reference) -> tuple[Scorer, list[list[float]]]:
    """Return the fitted predictor, and its training curve if it has one."""
    if isinstance(spec, Reference):
        return Scorer(spec.fit(parts, experiment.seed)), []
    model = fit(experiment.model, parts, experiment.seed, experiment.epochs, spec)
    return Scorer(model.predict, model.card), np.array(model.encoder.weights.get("curve", [])).tolist()


def _score(parts: Split, experiment: Experiment, spec: ModelSpec | Reference) -> Result:
    (train, validation, test), began = parts, time.perf_counter()
    model, curve = _fit(parts, experiment, spec)
    found = {"training_s": time.perf_counter() - began, "test_windows": float(len(test))}
    found |= overall(result := evaluate(model, test)) | {"unfamiliar": float(result.unfamiliar.mean())}
    alarms, is_whole = {}, not (experiment.max_windows or experiment.as_published)
    if model.card and is_whole and experiment.regime not in ("lodo", "calibrate"):
        alarms = alarm_metrics(with_held_out_results(model, parts, experiment.false_alarms), model.predict, test)
    if experiment.fold is not None:
        return Result(experiment, found | alarms)

    found["validation_accuracy"] = evaluate(model, validation).accuracy
    own = np.array([test.data.devices[index] == (experiment.device,) for index in test.recordings])
    if experiment.regime == "lodo" and own.any():
        found["own_accuracy"] = float(result.correct[own].mean())
    if experiment.as_published:
        found["also_trained_on"] = float(np.sum(seen_in(train, test) >= 0))
    if experiment.regime == "calibrate":
        found |= with_second_sensors(model, parts)
    elif test.data.converter_step:
        found |= with_drift(model, test, test.data.converter_step)
    examples = test.subsample(4 * BATCH).samples()
    batched = measure(model.predict, examples, BATCH, 0.2)
    found |= {"seconds_a_batch": batched.p50_us / 1e6, "windows_per_s": batched.windows_per_s}
    found["latency_us"] = measure(model.predict, examples, 1, 0.1).p50_us
    classes = by_class(result)
    found |= {f"{key} of {name}": float(getattr(each, key)) for name, each in classes.items() for key in PER_CLASS}
    gpu = f"; networks trained on {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    machine = f"{describe_machine()}, PyTorch {torch.__version__}{gpu}"
    return Result(experiment, found | alarms, classes, confusion(result), curve, machine)
