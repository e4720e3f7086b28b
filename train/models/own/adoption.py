"""Adopts an ONNX file that was made elsewhere, after checking its shapes and its order of classes against data."""

import json
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
from scipy.optimize import linear_sum_assignment

from firmware_bridge import Floats, UserError
from firmware_bridge.text import valid_unicode
from train.data import Dataset, Split
from train.evaluation.describe import make_card
from train.models import ModelSpec
from train.models.fit import prepare
from train.models.fitted import FittedModel
from train.models.layout import lay_out
from train.models.own.graph import ForeignGraph, Scores
from train.models.own.onnx_file import for_any_batch, read_onnx, window_of

CLASS_KEYS = ("classes", "labels", "class_names")  # The metadata entries that may list a model's classes.
MAX_REORDERING_GAIN = 0.15  # In mean recall. If another order of classes gains more, the given one is wrong.
ANY_BATCH = "export it in eval mode, with a dynamic batch axis"
UNKNOWN_TRAINING = (
    "powerrt cannot know what this model was trained on; if that includes these recordings, its accuracy here is too "
    "high and its alarm threshold too low"
)


def adopt(path: Path, data: Dataset, window: int | None, classes: list[str] | None) -> tuple[FittedModel, Split]:
    """Return the file as a fitted model, and the split of `data`. `classes` names its outputs, in order."""
    model, stated = read_onnx(path)
    own_window = window_of(model, path)
    if window and own_window and window != own_window:
        raise UserError(f"{path} takes windows of {own_window} samples, not {window}; leave --window out")
    if data.window and not data.tail and own_window not in (None, data.window):
        raise UserError(f"{path} takes windows of {own_window} samples, and the rows of {data.name} have {data.window}")
    data = lay_out(data, ModelSpec(ForeignGraph(), Scores()), own_window or window)
    split = prepare(data, data.default_window)
    card = make_card(valid_unicode(path.name), split, 0)
    origin = msgspec.structs.replace(card.trained_on, adopted=True)
    card = msgspec.structs.replace(card, trained_on=origin, is_foreign=True)
    encoder = ForeignGraph(converted=for_any_batch(model, path, split.train.subsample(8).samples(), ANY_BATCH))
    fitted, windows = FittedModel(card, encoder, Scores()), split.train.subsample(2000)
    scores, stated = windows.map(fitted.embed), stated or _listed_classes(model)
    if not np.isfinite(scores).all():
        raise UserError(f"{path} gives scores that are not finite on {data.name}; it must take raw samples")
    is_lone = scores.shape[1] == 1 and len(data.classes) == 2
    usual = sorted(data.classes, key=data.hostile.__contains__) if is_lone else list(data.classes)
    names = [*map(valid_unicode, classes)] if classes else stated or usual
    _check_names(path, data, names, scores.shape[1] + is_lone, is_given=bool(classes))
    order, head = [names.index(name) for name in data.classes], Scores().fit(fitted, split)
    _check_order(path, data, order, head.function(card)(scores), windows.labels)
    head = replace(head, weights=head.weights | ({"order": np.array(order)} if order != sorted(order) else {}))
    basis = "as given" if classes else "as the file says" if stated else "which the file does not state"
    meaning = f"the one score is taken as that of {names[1]}" if is_lone else f"they are taken as {', '.join(names)}"
    notes = UNKNOWN_TRAINING, f"its outputs are {head.weights['kind']}; {meaning}, {basis}"
    return replace(fitted, card=msgspec.structs.replace(card, notes=notes), head=head), split


def _listed_classes(model: onnx.ModelProto) -> list[str] | None:
    for entry in model.metadata_props:
        if entry.key in CLASS_KEYS:
            with suppress(ValueError):
                return msgspec.convert(json.loads(entry.value), list[str])
            return [name.strip() for name in entry.value.split(",")]
    return None


def _check_names(path: Path, data: Dataset, names: list[str], outputs: int, is_given: bool) -> None:
    listed = ", ".join(data.classes)
    if outputs != len(data.classes):
        raise UserError(
            f"{path} gives {outputs} scores per window, and {data.name} has {len(data.classes)} classes ({listed}); "
            "give it data with one class for each"
        )
    if sorted(names) != sorted(data.classes):
        raise UserError(
            f"{'--class gives' if is_given else f'{path} has'} the classes {', '.join(names)}, and {data.name} has "
            f"{listed}; repeat --class with the data's name for each output, in order"
        )


def _check_order(path: Path, data: Dataset, order: list[int], scores: Floats, labels: np.ndarray) -> None:
    """Refuse an order of classes that the model's own answers contradict."""
    classes = range(len(order))
    shares = np.array([np.bincount(scores[labels == c].argmax(axis=1), minlength=len(order)) for c in classes], float)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    best = linear_sum_assignment(shares, maximize=True)[1]
    given_recall, best_recall = shares[classes, order].mean(), shares[classes, best].mean()
    if best_recall - given_recall > MAX_REORDERING_GAIN:
        options = " ".join(f"--class {shlex.quote(data.classes[label])}" for label in np.argsort(best))
        raise UserError(
            f"the classes of {path} seem to be in another order, with which its mean recall on {data.name} is "
            f"{best_recall:.0%} and not {given_recall:.0%}; if that is so, give {options}"
        )
