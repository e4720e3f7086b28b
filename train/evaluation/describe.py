"""Fills in a model's card: what it was trained on, and how it does on held-out data."""

import numpy as np
from msgspec.structs import replace

from runtime import Card
from runtime.card import Origin, TrainingRange
from runtime.watch.explain import summary_statistics
from runtime.watch.input_range import level_and_std
from train.data import Split, Windows
from train.evaluation import Predictor, evaluate
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY, fit_alarm_settings


def make_card(model: str, train: Windows, seed: int) -> Card:
    """Return the card of a model that is to learn from `train`."""
    data = train.data
    return Card(
        model=model,
        classes=data.classes,
        hostile=data.hostile,
        window=train.length,
        tail=train.tail,
        rate_hz=data.rate_hz,
        unit=data.unit,
        trained_on=Origin(data.name, data.digest, data.simulated, seed, len(train)),
        training_range=_training_range(train),
        normal=_normal_ranges(train.normal),
    )


def with_held_out_results(model: Predictor, split: Split, budget: float = FALSE_ALARMS_PER_DAY) -> Card:
    """Return the model's card with its accuracy on both held-out parts, and alarm settings from validation data."""
    assert model.card
    validation, normal = evaluate(model, split.validation), ~split.validation.hostile
    accuracy = {"validation": validation.accuracy}
    if split.test:
        accuracy["test"] = evaluate(model, split.test).accuracy
    alarm = fit_alarm_settings(split.validation[normal], validation.hostility[normal], budget)
    return replace(model.card, accuracy=accuracy, alarm=alarm)


def _training_range(train: Windows) -> TrainingRange:
    levels, stds = np.array([level_and_std(window) for chunk in train.chunks() for window in chunk]).T
    longest_flat = 0
    if not stds.min():
        for recording, start, stop in train.spans:
            changes = np.flatnonzero(np.diff(train.data.recordings[recording].samples[start:stop]))
            longest_flat = max(longest_flat, int(np.diff([-1, *changes, stop - start - 1]).max()))
    level, std = ((float(values.min()), float(values.max())) for values in (levels, stds))
    return TrainingRange(level, std, longest_flat)


def _normal_ranges(windows: Windows) -> dict[str, tuple[float, float, float]]:
    normal = {}
    for name, values in summary_statistics(windows.subsample(500).samples(), windows.data.rate_hz).items():
        low, typical, high = (float(f"{value:.5g}") for value in np.percentile(values, [1, 50, 99]))
        normal[name] = (low, typical, high)
    return normal
