"""Prepares a data set for a model, and fits the model's parts in turn."""

import re
import zlib
from dataclasses import replace

import msgspec
import numpy as np

from firmware_bridge import UserError
from runtime.card import ANOMALOUS, NORMAL
from runtime.watch.windowing import MIN_LEARNING_WINDOWS
from train.data import Dataset, Split
from train.data.leakage import check_leakage
from train.data.splits import SHARES, split
from train.data.windows import is_usable
from train.evaluation.describe import make_card
from train.models import REVISION, ModelSpec, card_name, spec_of
from train.models.fitted import FittedModel
from train.progress import log, log_names

EPOCHS = 20
MAX_WINDOWS = 20_000  # Per part. Short windows on long recordings would give millions.
MIN_NORMAL_WINDOWS = 10  # For a normal-only model to train on.
MIN_BALANCED_WINDOWS = 5  # Of each class, to train on.


def prepare(data: Dataset, window: int, normal_only: bool = False) -> Split:
    """Split `data`, and check the split for leakage and for what a supervised or a normal-only model needs."""
    parts = for_model(split(data, window), normal_only)
    short = [each.name for each in data.recordings if len(each.samples) < window]
    if len(short) == len(data.recordings):
        raise UserError(f"{short[0]} is shorter than a window of {window} samples, as are all; lower --window")
    log_names(f"Left out, as shorter than a window of {window} samples", short)
    broken = [each.name for each in data.recordings if not is_usable(each.samples).all()]
    log_names("Windows with unreadable or absurd values are left out, in", broken)
    check_enough(parts, normal_only)
    check_leakage(*parts)
    return parts


def for_model(parts: Split, normal_only: bool) -> Split:
    """Limit the windows. A normal-only model gets them as normal or anomalous, and any other gets a table balanced."""
    if normal_only:
        data = as_normal_or_not(parts.train.data)
        parts = Split(*(replace(part, data=data, labels=part.hostile.astype(np.int64)) for part in parts))
    elif parts.train.data.balance:
        parts = _balanced(parts, parts.train.data.balance)
    return Split(*(part.subsample(MAX_WINDOWS) for part in parts))


def check_enough(parts: Split, normal_only: bool) -> None:
    """Raise `UserError` if the split holds too little to fit a model and to set its alarm threshold."""
    data, window = parts.train.data, parts.train.length
    if normal_only:
        if parts.train.is_clean.sum() < MIN_NORMAL_WINDOWS or not parts.validation.normal:
            seconds = MIN_LEARNING_WINDOWS * window / data.rate_hz
            raise UserError(
                f"{data.name} has too little normal behaviour to learn from and to hold some out; "
                f"record {seconds:.0f} s in one piece at the very least, and better an hour"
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
    spec = spec or spec_of(name, parts.train.data, parts.train.length)
    encoder, head = spec.parts(for_slow_plug := bool(spec.on_slow_plugs and parts.train.data.is_slow))
    card = make_card(card_name(name), parts, seed, spec.normal_only)
    origin = msgspec.structs.replace(card.trained_on, epochs=epochs if encoder.has_epochs else None)
    is_foreign = encoder.is_foreign or head.is_foreign
    card = msgspec.structs.replace(card, for_slow_plug=for_slow_plug, trained_on=origin, is_foreign=is_foreign)
    return FittedModel(card, encoder.fit(card, parts, epochs), head).with_head(head, parts)


def recipe_key(spec: ModelSpec | None, epochs: int = EPOCHS) -> str:
    """Return a short hash of all that decides how a model is fitted. Stored results are reused only under it."""
    settings = re.sub(r" at 0x\w+", "", repr(spec))
    return f"{zlib.crc32(f'{REVISION} {epochs} {MAX_WINDOWS} {settings}'.encode()):08x}"


def _balanced(parts: Split, limit: int) -> Split:
    """Cut each part's classes to the size of its smallest, and to its share of `limit`."""
    data, kept = parts.train.data, []
    for part, share in zip(parts, SHARES, strict=True):
        by_class = [np.flatnonzero(part.labels == label) for label in range(len(data.classes))]
        size = min(round(share * limit), *(len(rows) or limit for rows in by_class))
        if part is parts.train and size < MIN_BALANCED_WINDOWS:
            rare = data.classes[np.argmin([len(rows) or limit for rows in by_class])]
            raise UserError(
                f"class {rare!r} has {size} rows to train on, and all would be cut to that; add or remove it"
            )
        random = np.random.RandomState(0)
        kept.append(
            part[np.sort(np.concatenate([random.permutation(rows)[:size] for rows in by_class]))].one_span_each()
        )
    log(f"Each class is cut to the same size, which keeps {sum(map(len, kept))} of {sum(map(len, parts))} rows")
    return Split(*kept)


def as_normal_or_not(data: Dataset) -> Dataset:
    """Return `data` with two classes: its hostile ones as "anomalous", and the rest as "normal"."""
    names = {name: ANOMALOUS if name in data.hostile else NORMAL for name in data.classes}
    recordings = (
        replace(each, labels=tuple((first, names[name]) for first, name in each.labels)) for each in data.recordings
    )
    return replace(data, recordings=tuple(recordings), classes=(NORMAL, ANOMALOUS), hostile=(ANOMALOUS,))
