"""Prepares a data set for a model, and fits the model's parts in turn."""

from dataclasses import replace

import numpy as np

from firmware_bridge import UserError
from runtime.card import ANOMALOUS, NORMAL
from train.data import Dataset, Split
from train.data.leakage import check_leakage
from train.data.splits import SHARES, split
from train.evaluation.describe import make_card
from train.models import MODELS, ModelSpec
from train.models.fitted import FittedModel
from train.progress import log_names

EPOCHS = 20
MAX_WINDOWS = 20_000  # Per part. Short windows on long recordings would give millions.
MIN_VALIDATION_WINDOWS = 3


def prepare(data: Dataset, window: int, normal_only: bool = False) -> Split:
    """Split `data`, and check the split for leakage and for what a supervised or a normal-only model needs."""
    parts = for_model(split(data, window), normal_only)
    short = [each.name for each in data.recordings if len(each.samples) < window]
    if len(short) == len(data.recordings):
        raise UserError(f"{short[0]} is shorter than a window of {window} samples, as are all; lower --window")
    log_names(f"Left out, as shorter than a window of {window} samples", short)
    broken = [each.name for each in data.recordings if not np.isfinite(each.samples).all()]
    log_names("Windows with values that are not finite are left out, in", broken)
    check_enough(parts, normal_only)
    check_leakage(*parts)
    return parts


def for_model(parts: Split, normal_only: bool) -> Split:
    """Limit the number of windows, and for a normal-only model relabel them as normal or anomalous."""
    if normal_only:
        data = _as_normal_or_not(parts.train.data)
        parts = Split(*(replace(part, data=data, labels=part.hostile.astype(np.int64)) for part in parts))
    return Split(*(part.subsample(MAX_WINDOWS) for part in parts))


def check_enough(parts: Split, normal_only: bool) -> None:
    """Raise `UserError` if the split holds too little to fit a model and to set its alarm threshold."""
    data, window = parts.train.data, parts.train.length
    if normal_only:
        if (held_out := len(parts.validation.normal)) < MIN_VALIDATION_WINDOWS or not parts.train.normal:
            seconds = (MIN_VALIDATION_WINDOWS / SHARES[1] + 3) * window / data.rate_hz
            raise UserError(
                f"{data.name} has too little normal behaviour to set a threshold: {held_out} windows are held out, of "
                f"{MIN_VALIDATION_WINDOWS} needed; record {seconds:.0f} s at the very least, and better an hour"
            )
        return
    if len(data.classes) < 2:
        raise UserError(f"{data.name} has one class, {data.classes[0]!r}; record another, or use --model baseline")
    if data.hostile == data.classes:
        raise UserError(f"every class of {data.name} is hostile, so no alarm could be set; record normal behaviour too")
    for name, count in zip(data.classes, np.bincount(parts.train.labels, minlength=len(data.classes)), strict=True):
        if count < 2:
            example = next(each.name for each in data.recordings if name in dict(each.labels).values())
            raise UserError(
                f"class {name!r} gives {count} whole, finite windows of {window} samples to train on (see {example}); "
                "record more of it, or lower --window"
            )
    if not parts.validation.normal:
        raise UserError(f"{data.name} is too short to hold out a normal window; record more, or lower --window")


def fit(name: str, parts: Split, seed: int, epochs: int = EPOCHS, spec: ModelSpec | None = None) -> FittedModel:
    """Fit the named model, or `spec` under that name."""
    spec = spec or MODELS[name]
    card = make_card(name, parts.train.normal if spec.normal_only else parts.train, seed)
    return FittedModel(card, spec.encoder.fit(card, parts, epochs), spec.head).with_head(spec.head, parts)


def _as_normal_or_not(data: Dataset) -> Dataset:
    names = {name: ANOMALOUS if name in data.hostile else NORMAL for name in data.classes}
    recordings = (
        replace(each, labels=tuple((first, names[name]) for first, name in each.labels)) for each in data.recordings
    )
    return replace(data, recordings=tuple(recordings), classes=(NORMAL, ANOMALOUS), hostile=(ANOMALOUS,))
