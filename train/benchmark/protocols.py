"""Decides what is trained on and what is tested, in each regime."""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

from train.data import Dataset, Span, Split, Windows, make_windows
from train.data.splits import assign_evenly, partition, split, split_spans

REGIMES = {
    "single": "Single device",
    "cross": "Cross-device",
    "lodo": "Leave one device out",
    "adapt": "A new device, from a short stretch of its normal behaviour",
    "calibrate": "A second, simulated sensor, calibrated on normal behaviour",
    "family": "Unseen botnet family",
}
ON_REQUEST = ("adapt", "calibrate")  # The paper has no results for these, so a grid has them only if they are named.
BY_DEVICE = ("single", "lodo", "adapt")


def regimes_of(data: Dataset) -> list[str]:
    """Return the regimes that `data` has the devices and families for."""
    several = len(data.device_names) > 1
    possible = {"cross": several, "lodo": several, "family": () in data.devices}
    return [regime for regime in REGIMES if possible.get(regime, True)]


def arrange(data: Dataset, regime: str, device: str | None, window: int) -> Split:
    """Split `data` for a regime. A recording that several devices share is split once, so none of its windows leaks."""
    if regime == "single":
        return split(data.only(device or ""), window)
    parts = split(data, window)
    if regime == "family":
        unseen = [Span(i, 0, len(each.samples)) for i, each in enumerate(data.recordings) if not data.devices[i]]
        normal = [span for span in parts.test.spans if data.segments(span)[0][0] not in data.hostile]
        return parts._replace(test=make_windows(data, normal + unseen, window))
    if regime == "lodo":
        own = [span for span in data.spans() if data.devices[span.recording] == (device,)]
        others = [span for span in data.spans() if span not in own]
        train, validation, rest = split_spans(data, others, window, assign_evenly)
        shared = [span for span in rest if device in data.devices[span.recording]]
        train += [span for span in rest if span not in shared]
        return Split(*(make_windows(data, spans, window) for spans in (train, validation, own + shared)))
    return parts


def fold_of(parts: Split, fold: int, folds: int) -> Split:
    """Return one fold of cross-validation inside the training part. The test part is not touched."""
    data, window = parts.train.data, parts.train.length
    by_time = replace(data, split="by time") if data.split == "last fifth" else data
    shares = partition(by_time, parts.train.spans, [1 / folds] * folds, window, assign_evenly)
    held_out = make_windows(data, shares.pop(fold), window)
    return Split(make_windows(data, [span for share in shares for span in share], window), parts.validation, held_out)


def arrange_as_published(data: Dataset, regime: str, device: str | None, window: int, classical: bool) -> Split:
    """Split as the paper seems to: each device's whole set, with shared windows repeated, shuffled by window."""

    def sets_of(names: list[str]) -> Windows:
        spans = [span for name in names for span in data.spans() if name in data.devices[span.recording]]
        return make_windows(data, spans, window)

    others = [name for name in data.device_names if name != device]
    pool = sets_of([device or ""] if regime == "single" else others)
    if regime == "lodo":
        return Split(*_shuffled(pool, 0.15), sets_of([device or ""]))
    train, rest = _shuffled(pool, 0.2 if classical else 0.3)
    return Split(train, train.subsample(len(rest)), rest) if classical else Split(train, *_shuffled(rest, 0.5))


def fold_as_published(parts: Split, fold: int, folds: int) -> Split:
    """Return one fold of the training windows, shuffled and stratified as the paper seems to."""
    turns = StratifiedKFold(folds, shuffle=True, random_state=0).split(parts.train.starts, parts.train.labels)
    kept, held_out = list(turns)[fold]
    return Split(parts.train[kept].one_span_each(), parts.validation, parts.train[held_out].one_span_each())


def _shuffled(windows: Windows, share: float) -> tuple[Windows, Windows]:
    rows = train_test_split(np.arange(len(windows)), test_size=share, stratify=windows.labels, random_state=0)
    return windows[np.sort(rows[0])].one_span_each(), windows[np.sort(rows[1])].one_span_each()
