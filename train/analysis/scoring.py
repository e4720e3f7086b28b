"""Scores a model file by the verdicts and alarms that the runtime gives on labelled recordings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import Struct
from sklearn.metrics import roc_curve

from firmware_bridge import UserError
from firmware_bridge.text import valid_unicode
from runtime import Model
from runtime.events import UNFAMILIAR, DeviceEvent, Verdict
from train.analysis.inputs import knows_classes, samples_per_step, training_overlap, whole_spans
from train.data import Dataset, Span, Windows
from train.data.windows import majority_labels
from train.evaluation import Evaluation
from train.evaluation.alarm_metrics import score_alarms
from train.evaluation.metrics import ClassScores, by_class, overall
from train.evaluation.replay import replay_spans
from train.models.fit import as_normal_or_not

FALSE_ALARM_RATES = (0.001, 0.01, 0.05, 0.1)
MAX_UNFAMILIAR = 0.1  # A larger share of such windows is pointed out.


class OperatingPoint(Struct):
    """What the best threshold on single windows gives, if it may flag this share of the normal ones."""

    false_alarm_rate: float
    threshold: float | None  # On the probability of being hostile. None if every threshold flags too many.
    recall: float
    precision: float | None
    false_windows: int


class Confusion(Struct):
    """Windows by their label in the data (rows), and by the runtime's verdict (columns)."""

    true: list[str]
    predicted: list[str]
    counts: list[list[int]]


class Scorecard(Struct):
    """All that `python -m train evaluate` reports."""

    file: str
    model: str
    data: str
    simulated: bool
    trained_on_this_data: bool | None  # None for a model that was made elsewhere.
    scored_on: str  # What `accuracy` and `classes` are about: "classes", or "hostile or not".
    windows: int
    accuracy: float
    metrics: dict[str, float]
    classes: dict[str, ClassScores]
    confusion: Confusion
    operating_points: list[OperatingPoint]
    alarms: dict[str, float]
    notes: list[str]


def score_file(model: Model, data: Dataset, held_out: bool) -> Scorecard:
    """Score `model` on all of `data`, or with `held_out` on what it has not seen."""
    card, (overlap, unseen) = model.card, training_overlap(model.card, data)
    spans = unseen if held_out else whole_spans(data)
    if not spans:
        raise UserError(f"{overlap}, and none of it is known to be unseen; record new data, or leave --held-out out")
    windows, probabilities, verdicts, alarms = _judge(model, data, spans)
    columns = [*card.classes, *([UNFAMILIAR] if verdicts.max() == len(card.classes) else [])]
    counts = np.zeros((len(data.classes), len(columns)), int)
    np.add.at(counts, (windows.labels, verdicts), 1)

    if by_name := knows_classes(card, data):
        named = replace(data, classes=card.classes, hostile=card.hostile)
        labels = np.array([card.classes.index(name) for name in data.classes])[windows.labels]
    else:
        named, labels = as_normal_or_not(data), windows.hostile.astype(np.int64)
        hostile = probabilities[:, np.isin(card.classes, card.hostile)].sum(axis=1)
        probabilities = np.stack([1 - hostile, hostile], axis=1)
    result = Evaluation(replace(windows, data=named, labels=labels), probabilities, verdicts == len(card.classes))
    return Scorecard(
        file=model.name,
        model=card.describe(),
        data=data.name,
        simulated=data.simulated or card.trained_on.simulated,
        trained_on_this_data=None if card.trained_on.adopted else bool(overlap) and not held_out,
        scored_on="classes" if by_name else "hostile or not",
        windows=len(windows),
        accuracy=result.accuracy,
        metrics=overall(result),
        classes=by_class(result),
        confusion=Confusion(list(data.classes), columns, counts.tolist()),
        operating_points=_operating_points(result),
        alarms=alarms,
        notes=_notes(model, result, windows, overlap, held_out, by_name),
    )


def _judge(model: Model, data: Dataset, spans: list[Span]) -> tuple[Windows, np.ndarray, np.ndarray, dict[str, float]]:
    """Return the windows that got a verdict, their probabilities, each verdict's class, and the alarms' scores."""
    card, step = model.card, samples_per_step(model.card, data)
    length, numbers = round(card.window * step), {name: n for n, name in enumerate([*card.classes, UNFAMILIAR])}
    rows: list[tuple[float, ...]] = []

    def events() -> Iterator[tuple[int, DeviceEvent]]:
        for number, event in replay_spans(model, data, spans):
            if isinstance(event, Verdict):
                recording, start, _ = spans[number]
                rows.append((recording, start + event.start, numbers[event.label], *event.probabilities.values()))
            yield number, event

    alarms = score_alarms(data, spans, events(), length)
    if not rows:
        raise UserError(f"{data.name} has no whole, finite window of {length} samples; give longer recordings")
    table = np.array(sorted(rows))
    recordings, starts, verdicts = table[:, :3].T.astype(np.int64)
    indices, firsts = np.unique(recordings, return_index=True)
    stops = zip(indices, np.split(starts + length, firsts[1:]), strict=True)
    labels = [majority_labels(data, data.recordings[index], each, round(card.tail * step)) for index, each in stops]
    windows = Windows(data, tuple(spans), length, recordings, starts, np.concatenate(labels))
    return windows, np.nan_to_num(table[:, 3:]), verdicts, alarms


def _operating_points(result: Evaluation) -> list[OperatingPoint]:
    truth = result.windows.hostile
    if truth.all() or not truth.any():
        return []
    false, true, thresholds = roc_curve(
        truth, np.where(result.unfamiliar, 1, result.hostility), drop_intermediate=False
    )
    points = []
    for rate in FALSE_ALARM_RATES:
        best = int(np.argmax(np.where(false <= rate, true, -1)))
        caught, mistaken = round(true[best] * truth.sum()), round(false[best] * (~truth).sum())
        threshold, precision = (float(thresholds[best]), caught / (caught + mistaken)) if caught else (None, None)
        points.append(OperatingPoint(rate, threshold, float(true[best]), precision, mistaken))
    return points


def _notes(
    model: Model, result: Evaluation, windows: Windows, overlap: str | None, held_out: bool, by_name: bool
) -> list[str]:
    card, data, notes = model.card, windows.data, []
    if overlap and held_out:
        notes.append(f"{overlap}, so only what it has surely not seen is scored")
    elif overlap:
        notes.append(f"{overlap}, so these figures flatter it; --held-out scores only what it has not seen")
    if card.trained_on.adopted:
        notes.append("the model was made elsewhere, so powerrt cannot know whether it was trained on this data")
    if data.simulated:
        notes.append("the data is simulated, and says nothing about a real device")
    elif card.trained_on.simulated:
        notes.append("the model was trained on simulated data, so the runtime would not let it judge this device")
    if (share := result.unfamiliar.mean()) > MAX_UNFAMILIAR:
        notes.append(f"{share:.0%} of the windows are unfamiliar, and count as hostile whatever the model says of them")
    if not by_name:
        notes.append(f"the model's classes are {', '.join(card.classes)}, so accuracy is about hostile or not")
    if samples_per_step(card, data) != 1:
        notes.append(f"the data is resampled from {data.rate_hz:g} Hz to {card.rate_hz:g} Hz, as the runtime would")
    if empty := {span.recording for span in windows.spans} - set(windows.recordings.tolist()):
        notes.append(f"{len(empty)} recordings gave no whole window, such as {data.recordings[min(empty)].name}")
    if 0 < (normal := int((~windows.hostile).sum())) < 1 / FALSE_ALARM_RATES[0] and normal < len(windows):
        notes.append(f"with {normal} normal windows, a false-alarm rate under {1 / normal:.2%} only means none")
    return [valid_unicode(note) for note in notes]
