"""How much accuracy a file has lost, and whether that is more than chance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from train.data.dataset import Windows

WINDOWS = 4000  # overlapping; the usual few hundred would only measure noise


class Comparison(NamedTuple):
    """In points of accuracy, on the same windows."""

    windows: int
    before: float
    after: float
    agreement: float
    noise: float  # two standard errors of the loss

    @property
    def loss(self) -> float:
        return self.before - self.after

    def __str__(self) -> str:
        return (
            f"{self.before:.2f}% before, {self.after:.2f}% after (loss {self.loss:+.2f} ± {self.noise:.2f} points); "
            f"agreement {self.agreement:.2f}% on {self.windows:,} windows"
        )


def compare(windows: Windows, before: NDArray, after: NDArray) -> Comparison:
    """From two sets of probabilities. Windows that overlap err together, so they count as one draw."""
    labels = before.argmax(axis=1), after.argmax(axis=1)
    right_before, right_after = (100.0 * (each == windows.labels) for each in labels)
    losses = right_before - right_after
    _, draw = np.unique((windows.recordings << 40) + windows.starts // windows.length, return_inverse=True)
    error = np.sqrt(np.sum(np.bincount(draw, losses - losses.mean()) ** 2)) / len(windows)
    agreement = 100 * np.mean(labels[0] == labels[1])
    return Comparison(len(windows), *map(float, (right_before.mean(), right_after.mean(), agreement, 2 * error)))
