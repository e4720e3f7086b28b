"""Knowledge distillation: a small `edge` model learns from the answers of a larger one."""

from dataclasses import replace

import msgspec
import numpy as np

from firmware_bridge import Floats
from train.data import Windows
from train.data.augmentation import dense_windows
from train.features.multiscale import multiscale_features
from train.models.fitted import Features, FittedModel
from train.models.trees import BoostedTrees
from train.onnx_builder import Graph

TEACHER_SHARE = 0.25  # The rest of each target is the true label.
TRANSFER_WINDOWS = 10_000
SCALES = ("level", "variance", "jitter", "maximum", "minimum")
STUDENTS = {  # Each has the prefixes of the features that it reads, and its head.
    "all statistics": (("",), BoostedTrees(24, 12)),
    "no spectrum": ((*SCALES, "earlier", "recent", "change", "steps"), BoostedTrees(20, 12)),
    "scales only": (SCALES, BoostedTrees(20, 12)),
    "one scale": (("level", "variance 1", "jitter 1"), BoostedTrees(10, 10)),
    "level only": (("level",), BoostedTrees(4, 10)),
}


def soft_targets(teacher: FittedModel, windows: Windows) -> Floats:
    """Blend the teacher's probabilities with the true labels, into targets [n, classes]."""
    truth = np.eye(len(teacher.card.classes), dtype=np.float32)[windows.labels]
    return TEACHER_SHARE * windows.map(teacher.predict) + (1 - TEACHER_SHARE) * truth


def sample_teacher_labels(teacher: FittedModel, train: Windows) -> Windows:
    """Return overlapping windows, each with a label drawn from its soft target, since trees need hard labels."""
    windows = dense_windows(train).subsample(TRANSFER_WINDOWS)
    draws = np.random.default_rng(teacher.card.trained_on.seed).random((len(windows), 1))
    return replace(windows, labels=(draws > soft_targets(teacher, windows).cumsum(axis=1)[:, :-1]).sum(axis=1))


def distil(teacher: FittedModel, transfer_set: Windows, student: str) -> FittedModel:
    """Fit the named student on the teacher's labels."""
    prefixes, head = STUDENTS[student]
    names = [name for name in multiscale_features(Graph(transfer_set.length)) if name.startswith(prefixes)]
    card = msgspec.structs.replace(teacher.card, model="edge", is_foreign=False)
    model = FittedModel(card, Features(multiscale_features).select(names), head)
    note = f"distilled from {teacher.card.model}: {head.rounds} rounds of {head.leaves} leaves, {student}"
    return with_compression_note(replace(model, head=head.fit_windows(model, transfer_set)), note)


def with_compression_note(model: FittedModel, note: str) -> FittedModel:
    """Record in the card how the model was made smaller."""
    return replace(model, card=msgspec.structs.replace(model.card, compression=note))
