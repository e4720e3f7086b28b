"""Smaller versions of a fitted model, by pruning and by distillation. Each maps `FittedModel` to `FittedModel`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import msgspec
import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from train.compression.pruning import describe_sizes, prune
from train.data.augmentation import dense_windows
from train.data.dataset import Windows
from train.data.splits import Split
from train.features.multiscale import statistics
from train.features.paper import NAMES
from train.models.fit import with_boosted_trees, with_forest, with_svm
from train.models.fitted import FittedModel
from train.onnx_builder import Graph

FINE_TUNING_EPOCHS = 4
TEACHER_SHARE = 0.25  # of each target; the rest is the true label
TAUGHT_WINDOWS = 10_000

# By falling cost: the spectrum and the median take most of the time of the paper's features.
FEATURE_SETS = {"all features": NAMES, "no spectrum": NAMES[:7], "no spectrum or median": NAMES[:4] + NAMES[5:7]}
FORESTS = ((30, 14), (10, 12), (4, 8))  # trees and depth
STUDENTS = {  # the statistics whose names start so, rounds of boosting, and leaves
    "all statistics": (("",), 24, 12),
    "no spectrum": (
        ("level", "variance", "jitter", "maximum", "minimum", "earlier", "recent", "change", "steps"),
        20,
        12,
    ),
    "scales only": (("level", "variance", "jitter", "maximum", "minimum"), 20, 12),
    "one scale": (("level", "variance 1", "jitter 1"), 10, 10),
    "level only": (("level",), 4, 10),
}


def smaller_versions(fitted: FittedModel, split: Split) -> list[Callable[[], FittedModel]]:
    """Each is made when it is called."""
    model, train = fitted.card.model, split.train
    if model == "baseline":
        raise UserError("baseline is small already, and has no hostile examples to teach a student; export it as it is")
    makers: list[Callable[[], FittedModel]] = []
    if fitted.is_network:
        makers += [
            partial(prune_network, fitted, split, *step) for step in zip((1 / 2, 1 / 4, 1 / 8), FORESTS, strict=True)
        ]
    elif model == "rf":
        makers += [partial(prune_forest, fitted, train, name, *size) for name in FEATURE_SETS for size in FORESTS]
    elif model == "svm":
        makers += [partial(prune_svm, fitted, split, name, share) for name in FEATURE_SETS for share in (1, 1 / 3)]
    transfer_set = cache(lambda: sample_teacher_labels(fitted, train))
    return makers + [partial(lambda name: distil(fitted, transfer_set(), name), name) for name in STUDENTS]


def prune_network(fitted: FittedModel, split: Split, share: float, forest: tuple[int, int]) -> FittedModel:
    from train.models.networks.training import train_network

    targets, seed = _blend(fitted, split.train), fitted.card.trained_on.seed
    weights = train_network(
        prune(fitted.weights, share), split.train, targets, split.validation, FINE_TUNING_EPOCHS, seed
    )
    pruned, note = replace(fitted, weights=weights), f"pruned to {describe_sizes(weights)}"
    if fitted.head:
        return _with_compression_note(
            with_forest(pruned, split.train, *forest), f"{note}, {forest[0]} trees of depth {forest[1]}"
        )
    return _with_compression_note(pruned, note)


def prune_forest(fitted: FittedModel, train: Windows, features: str, trees: int, depth: int) -> FittedModel:
    """The trees are grown again, since cutting a feature out of a tree would take everything below it."""
    narrowed = replace(fitted, weights={"features": np.array(FEATURE_SETS[features])})
    return _with_compression_note(
        with_forest(narrowed, train, trees, depth), f"pruned to {trees} trees of depth {depth}, {features}"
    )


def prune_svm(fitted: FittedModel, split: Split, features: str, share: float) -> FittedModel:
    """Every window that an SVM gets wrong is a support vector, so it is fitted again without those."""
    train = split.train
    kept = fitted.predict(train).argmax(axis=1) == train.labels
    kept &= np.random.default_rng(0).random(len(train)) < share
    kept[np.unique(train.labels, return_index=True)[1]] = True
    narrowed = replace(fitted, weights={"features": np.array(FEATURE_SETS[features])})
    pruned = with_svm(narrowed, train[kept], split.validation)
    return _with_compression_note(pruned, f"pruned to the support vectors of {kept.sum():,} windows, {features}")


def sample_teacher_labels(teacher: FittedModel, train: Windows) -> Windows:
    """Overlapping windows, each labelled by a draw from the blend of the teacher's answer and the truth."""
    windows = dense_windows(train).subsample(TAUGHT_WINDOWS)
    draws = np.random.default_rng(teacher.card.trained_on.seed).random((len(windows), 1))
    labels = (draws > _blend(teacher, windows).cumsum(axis=1)[:, :-1]).sum(axis=1)
    return replace(windows, labels=labels)


def distil(teacher: FittedModel, transfer_set: Windows, student: str) -> FittedModel:
    """The student is a small `edge`."""
    starts, rounds, leaves = STUDENTS[student]
    names = [name for name in statistics(Graph(transfer_set.length)) if name.startswith(starts)]
    fitted = FittedModel(msgspec.structs.replace(teacher.card, model="edge"), {"features": np.array(names)})
    note = f"distilled from {teacher.card.model}: {rounds} rounds of {leaves} leaves, {student}"
    return _with_compression_note(with_boosted_trees(fitted, transfer_set, rounds, leaves), note)


def _blend(teacher: FittedModel, windows: Windows) -> Floats:
    truth = np.eye(len(teacher.card.classes), dtype=np.float32)[windows.labels]
    return TEACHER_SHARE * teacher.predict(windows) + (1 - TEACHER_SHARE) * truth


def _with_compression_note(fitted: FittedModel, compression: str) -> FittedModel:
    return replace(fitted, card=msgspec.structs.replace(fitted.card, compression=compression))
