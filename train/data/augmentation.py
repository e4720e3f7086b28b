"""More to learn from: overlapping windows, some as a drifting sensor would have given them."""

import numpy as np

from firmware_bridge.recording import Floats
from runtime.profiling.timing import Predict
from train.data.dataset import Windows

WINDOWS = 20_000
MAX_OVERLAP = 40  # windows for each one that is wholly new; more add only time
DRIFTED_SHARE = 0.25
GAIN = 0.02
OFFSET = 0.5  # of the typical deviation within a window


def dense_windows(windows: Windows) -> Windows:
    apart = sum(span.stop - span.start for span in windows.spans) // windows.length
    return windows.overlapping(min(WINDOWS, MAX_OVERLAP * max(apart, 1)))


def with_sensor_drift(function: Predict, like: Windows, seed: int) -> Predict:
    """`function`, with a share of its windows first scaled and shifted at random."""
    random, offset = np.random.default_rng(seed), OFFSET * float(np.median(like.subsample(256).samples().std(axis=1)))

    def on_drifted(windows: Floats) -> Floats:
        drifted = random.random((len(windows), 1)) < DRIFTED_SHARE
        gains, shifts = (random.uniform(-1, 1, (2, len(windows), 1)) * drifted).astype(np.float32)
        return function(windows * (1 + GAIN * gains) + offset * shifts)

    return on_drifted
