"""Augments training data with overlapping windows, and with the drift of a real sensor."""

import numpy as np

from firmware_bridge import Floats
from runtime import Predict
from train.data import Windows

WINDOWS = 20_000
MAX_OVERLAP = 40  # More windows than this per window length add only training time.
DRIFTED_SHARE = 0.25
GAIN = 0.02
OFFSET = 0.5  # In units of the typical standard deviation within a window.


def dense_windows(windows: Windows) -> Windows:
    """Cut the same spans into many overlapping windows."""
    disjoint = sum(span.stop - span.start for span in windows.spans) // windows.length
    return windows.overlapping(min(WINDOWS, MAX_OVERLAP * max(disjoint, 1)))


def with_sensor_drift(function: Predict, examples: Windows, seed: int) -> Predict:
    """Wrap `function` so that a quarter of its windows are first scaled and shifted at random."""
    random = np.random.default_rng(seed)
    offset = OFFSET * float(np.median(examples.subsample(256).samples().std(axis=1)))

    def on_drifted(windows: Floats) -> Floats:
        drifted = random.random((len(windows), 1)) < DRIFTED_SHARE
        gains, shifts = (random.uniform(-1, 1, (2, len(windows), 1)) * drifted).astype(np.float32)
        return function(windows * (1 + GAIN * gains) + offset * shifts)

    return on_drifted
