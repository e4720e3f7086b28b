"""Chooses the windows to explain, and the normal windows to compare them with."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, UserError
from firmware_bridge.files import read_whole
from firmware_bridge.text import valid_unicode
from runtime import Card, Model
from runtime.card import NORMAL
from runtime.watch.resampling import resampled
from train.analysis.inputs import check_readable, load_for, samples_per_step, whole_spans
from train.data import Dataset, Windows, make_windows
from train.data.sources import Source, load_source, window_table
from train.runs import source_of

EXPLAINED, JUDGED = 32, 2000  # At most so many windows are explained per class, and judged to find them.


class Question(NamedTuple):
    """Why do these windows look more like these classes of the model's than the normal ones do?"""

    title: str
    classes: tuple[str, ...]
    windows: Floats
    normal: Floats


def questions(model: Model, asked: Source, device: str | None, normal: Source | None) -> tuple[list[Question], str]:
    """Return a question for each hostile class of the data, or of the model's verdicts on it, and what normal is."""
    card, (windows, is_labelled) = model.card, _load(model.card, asked, device)
    data, verdicts = windows.data, np.array(card.classes)[windows.map(model.predict).argmax(axis=1)]
    labels, hostile = np.array(data.classes)[windows.labels], data.hostile
    if not (is_labelled and (windows.hostile.any() or not card.hostile)):
        labels, hostile, is_labelled = verdicts, card.hostile, False
    hostile = tuple(name for name in hostile or data.classes if name in labels)
    if not card.hostile and (not is_labelled or len(hostile) < 2):
        raise UserError(
            "the model has no hostile class, so it needs labelled data of several classes; give --data that"
        )

    if normal:
        reference, basis = _load(card, normal, None)[0].normal, f"the normal windows of {Path(normal.path).name}"
    elif is_labelled and windows.normal:
        reference, basis = windows.normal, f"the normal windows of {data.name}"
    elif trained := _training_windows(card):
        reference, basis = trained, f"the normal windows of {trained.data.name}, which the model was trained on"
    else:
        reference, basis = windows[~np.isin(verdicts, card.hostile)], "the windows here that the model calls normal"
    if not reference:
        raise UserError("there is no normal window to compare with; name a recording of some with --normal")

    groups = {name: windows[labels == name] for name in hostile} or {"no hostile verdict": windows}
    found = []
    for name, group in groups.items():
        others = reference if card.hostile else windows[labels != name]
        classes = (name,) if name in card.classes and (name in card.hostile or not card.hostile) else card.hostile
        found.append(Question(name, classes, *(each.subsample(EXPLAINED).samples() for each in (group, others))))
    return found, basis if card.hostile else "the windows of the other classes"


def _load(card: Card, source: Source, device: str | None) -> tuple[Windows, bool]:
    """Return the windows of a data set or of one recording, and whether they have labels of several classes."""
    path = Path(source.path)
    if path.is_file() and path.suffix.lower() != ".mat" and not window_table.holds_windows(path):
        recording = read_whole(path, source.settings)
        if not (source.hostile or len({label for _, label in recording.labels}) > 1):
            recording = replace(recording, rate_hz=recording.require_rate(), labels=((0, NORMAL),))
            check_readable(card, data := Dataset(valid_unicode(path.name), (recording,), (("",),), (NORMAL,), ()))
            return _windows(card, data), False
    return _windows(card, load_for(card, source, device)), True


def _training_windows(card: Card) -> Windows | None:
    with suppress(UserError):
        return _windows(card, load_source(source_of(card))).normal
    return None


def _windows(card: Card, data: Dataset) -> Windows:
    if (step := samples_per_step(card, data)) != 1:
        data = replace(data, recordings=tuple(resampled(each, step) for each in data.recordings))
    windows = make_windows(replace(data, tail=card.tail), whole_spans(data), card.window, card.default_hop)
    if not windows:
        raise UserError(f"{data.name} has no whole, finite window of {card.window} samples; give a longer recording")
    return windows.subsample(JUDGED)
