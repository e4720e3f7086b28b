"""Measures how much accuracy a file has lost, and whether that is more than chance."""

from typing import NamedTuple

import numpy as np

from train.evaluation import Evaluation

WINDOWS = 4000  # They overlap. The usual few hundred would only measure noise.


class Comparison(NamedTuple):
    """The accuracy of a fitted model and of its file on the same windows, in percent."""

    windows: int
    before: float
    after: float
    agreement: float
    noise: float  # Two standard errors of the loss.

    @property
    def loss(self) -> float:
        """The points of accuracy that were lost."""
        return self.before - self.after

    def __str__(self) -> str:
        return (
            f"{self.before:.2f}% before, {self.after:.2f}% after (loss {self.loss:+.2f} ± {self.noise:.2f} points); "
            f"agreement {self.agreement:.2f}% on {self.windows:,} windows"
        )


def compare(before: Evaluation, after: Evaluation) -> Comparison:
    """Compare two evaluations on the same windows. Windows that overlap err together, so they count as one draw."""
    windows, right_before, right_after = before.windows, 100.0 * before.correct, 100.0 * after.correct
    losses = right_before - right_after
    _, draw = np.unique((windows.recordings << 40) + windows.starts // windows.length, return_inverse=True)
    error = np.sqrt(np.sum(np.bincount(draw, losses - losses.mean()) ** 2)) / len(windows)
    agreement = 100 * np.mean(before.predicted == after.predicted)
    return Comparison(len(windows), *map(float, (right_before.mean(), right_after.mean(), agreement, 2 * error)))
