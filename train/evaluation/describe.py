"""Fills in a model's card: what it was trained on, and how it does on held-out data."""

import numpy as np
from msgspec.structs import replace

from runtime import Card
from runtime.card import Origin, TrainingRange
from runtime.watch.explain import summary_statistics
from runtime.watch.input_range import levels_and_stds
from train.data import Split, Windows
from train.data.leakage import sketch
from train.evaluation import Evaluation, Predictor, evaluate
from train.evaluation.states import describe_state, normal_states
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY, fit_alarm_settings

ENDLESS = 2**40  # In samples.


def make_card(model: str, split: Split, seed: int, normal_only: bool = False) -> Card:
    """Return the card of a model that is to learn from the training part, or from its normal windows alone."""
    data, train = split.train.data, split.train.normal if normal_only else split.train
    seen = [data.recordings[index] for index in np.union1d(train.recordings, split.validation.recordings)]
    return Card(
        model=model,
        classes=data.classes,
        hostile=data.hostile,
        window=train.length,
        tail=train.tail,
        hop=train.hop,
        rate_hz=data.rate_hz,
        unit=data.unit,
        trained_on=Origin(data.name, data.digest, data.simulated, seed, len(train), recordings=sketch(seen)),
        training_range=_training_range(train),
        normal=_normal_ranges(train.normal),
        states=tuple(describe_state(*each) for each in normal_states(train).items()),
    )


def with_held_out_results(model: Predictor, split: Split, budget: float = FALSE_ALARMS_PER_DAY) -> Card:
    """Return the model's card with its accuracy on both held-out parts, and alarm settings from validation data.

    A part with one class has no accuracy, since a constant answer would score 100% on it.
    """
    assert model.card
    validation, normal = evaluate(model, split.validation), split.validation.is_clean
    results = {"validation": validation} | ({"test": evaluate(model, split.test)} if split.test else {})
    accuracy = {part: result.accuracy for part, result in results.items() if len(result.recall) > 1}
    alarm = fit_alarm_settings(split.validation[normal], validation.hostility[normal], budget)
    return replace(model.card, accuracy=accuracy, alarm=alarm)


def shortcomings(validation: Evaluation) -> list[str]:
    """Say in plain words what a model cannot do on validation data, or has not been shown to do."""
    data, labels, recall = validation.windows.data, validation.windows.labels, validation.recall
    found = [
        f"no {name!r} window was held out, so finding that is untested" for name in data.classes if name not in recall
    ]
    largest = np.bincount(labels).argmax()
    if len(recall) > 1 and validation.accuracy <= np.mean(labels == largest):
        found.append(f"it is no better than always naming the largest class, {data.classes[largest]!r}")
    is_normal = ~validation.windows.hostile
    if is_normal.any() and (flagged := validation.flagged[is_normal].mean()) > 0.5:
        found.append(f"it cannot tell what is normal: it calls {flagged:.0%} of the normal windows hostile")
    for name in data.hostile:
        own = labels == data.classes.index(name)
        if own.any() and (missed := 1 - validation.flagged[own].mean()) > 0.5:
            found.append(f"it cannot be relied on to detect {name!r}: {missed:.0%} of those windows pass as normal")
    return found


def _training_range(train: Windows) -> TrainingRange:
    levels, stds = np.hstack([levels_and_stds(chunk) for chunk in train.chunks()])
    if train.tail < train.length:  # A device may stay in one state for a whole window, although it never did so far.
        stds = np.append(stds, min(min(levels_and_stds(chunk[:, -train.tail :])[1]) for chunk in train.chunks()))
    longest_flat = 0
    if train.data.is_slow and (not stds.min() or np.mean(np.diff(train.subsample(500).samples()) == 0) > 0.5):
        longest_flat, stds = ENDLESS, np.append(stds, 0)  # Coarse readings may stay flat for any time.
    elif not stds.min():
        for recording, start, stop in train.spans:
            changes = np.flatnonzero(np.diff(train.data.recordings[recording].samples[start:stop]))
            # Where a whole span is flat, nothing shows how long that can last.
            longest = int(np.diff([-1, *changes, stop - start - 1]).max()) if len(changes) else ENDLESS
            longest_flat = max(longest_flat, longest)
    level, std = ((float(values.min()), float(values.max())) for values in (levels, stds))
    return TrainingRange(level, std, longest_flat)


def _normal_ranges(windows: Windows) -> dict[str, tuple[float, float, float]]:
    normal, tails = {}, windows.subsample(500).samples()[:, -windows.tail :]
    for name, values in summary_statistics(tails, windows.data.rate_hz).items():
        low, typical, high = (float(f"{value:.5g}") for value in np.percentile(values, [1, 50, 99]))
        normal[name] = (low, typical, high)
    return normal
