"""Finds the ways in which a device behaves normally, such as a bulb's being off and being lit."""

import numpy as np
from numpy.typing import NDArray

from runtime.calibration import signatures
from runtime.card import NormalState
from runtime.watch.input_range import levels_and_stds
from train.data import Windows

MAX_STATES = 24
MAX_WINDOWS = 2000  # Per device and class.
MIN_SHARE = 0.03  # A state holds at least this share of them.
MIN_STEP = 0.03  # States differ in level by this share, and by their usual standard deviation.
IQR_PER_STD = 1.35


def normal_states(windows: Windows) -> dict[str, Windows]:
    """Group the clean windows by device, class and level, and name each group by what sets it apart."""
    data, clean = windows.data, windows[windows.is_clean]
    devices = np.array([", ".join(names) for names in data.devices])[clean.recordings]
    found = {}
    for device, label in sorted(set(zip(devices.tolist(), clean.labels.tolist(), strict=True))):
        group = clean[(devices == device) & (clean.labels == label)].subsample(MAX_WINDOWS)
        levels, stds = np.hstack([levels_and_stds(chunk[:, -group.tail :]) for chunk in group.chunks()])
        name = f"{device} {data.classes[label]}" if len(set(devices)) > 1 else data.classes[label]
        for rows in (clusters := _clusters(levels, float(np.median(stds)))):
            suffix = f" at {np.median(levels[rows]):.3g} {data.unit or ''}".rstrip() if len(clusters) > 1 else ""
            found[name + suffix] = group[np.sort(rows)]
    largest = sorted(found, key=lambda name: -len(found[name]))[:MAX_STATES]
    return {name: state for name, state in found.items() if name in largest}


def describe_state(name: str, windows: Windows) -> NormalState:
    """Summarise a state's windows for the card."""
    low, middle, high = np.percentile(signatures(windows.subsample(200).samples()[:, -windows.tail :]), [25, 50, 75], 0)
    stds = (high - low) / IQR_PER_STD
    bands, band_stds = (tuple(values[1:].round(3).tolist()) for values in (middle, stds))
    return NormalState(name, float(f"{middle[0]:.5g}"), float(f"{stds[0]:.3g}"), bands, band_stds)


def _clusters(levels: NDArray, std: float) -> list[NDArray]:
    """Return the rows of each run of levels that is densely filled. Windows that span a change are too few to count."""
    order = np.argsort(levels)
    ordered, steps = levels[order], np.maximum(MIN_STEP * np.abs(levels[order]), std)
    neighbours = np.searchsorted(ordered, ordered + steps, "right") - np.searchsorted(ordered, ordered - steps)
    dense = neighbours >= min(max(MIN_SHARE * len(levels), 4), neighbours.max())
    return np.split(order[dense], 1 + np.flatnonzero(np.diff(ordered[dense]) > steps[dense][1:]))
