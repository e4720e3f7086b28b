"""Measures what a file has lost against its fitted model: accuracy, each class's recall, and alarms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime import Card, Predict
from train.data import Split, Windows
from train.evaluation import Evaluation, Scorer, evaluate
from train.evaluation.alarm_metrics import alarm_metrics

WINDOWS = 4000  # They overlap. The usual few hundred would only measure noise.
MAX_CHANCE = 10  # In points. However few windows a class has, no larger loss is put down to chance.


class Performance(NamedTuple):
    """How one model does on validation data: its answers, and its alarms through the runtime."""

    answers: Evaluation
    incidents: int
    caught: int
    false_alarms: int


class Change(NamedTuple):
    """A share of right answers before and after export, in percent."""

    before: float
    after: float
    noise: float  # Two standard errors of the loss.

    @property
    def loss(self) -> float:
        """The points that were lost."""
        return self.before - self.after

    def __str__(self) -> str:
        return f"{self.before:.2f}% before, {self.after:.2f}% after (loss {self.loss:+.2f} ± {self.noise:.2f} points)"


class Comparison(NamedTuple):
    """The answers of a fitted model and of its file on the same windows."""

    windows: int
    accuracy: Change
    recall: dict[str, Change]  # For each class that has windows.
    agreement: float

    def __str__(self) -> str:
        agreement = f"agreement {self.agreement:.2f}% on {self.windows:,} overlapping windows"
        if len(self.recall) > 1:
            return f"{self.accuracy}; {agreement}"
        return f"only {min(self.recall)!r} windows, of which {100 - self.accuracy.after:.2f}% are mistaken; {agreement}"


def measure_performance(card: Card, predict: Predict, split: Split) -> Performance:
    """Score a model on overlapping validation windows, and replay the validation recordings through the runtime."""
    alarms = alarm_metrics(card, predict, split.validation)
    counts = (int(alarms[name]) for name in ("incidents", "incidents_caught", "false_alarms"))
    return Performance(evaluate(Scorer(predict, card), split.validation.overlapping(WINDOWS)), *counts)


def compare(before: Evaluation, after: Evaluation) -> Comparison:
    """Compare two evaluations on the same windows."""
    windows, right = before.windows, np.array([before.correct, after.correct])
    by_class = {windows.data.classes[label]: windows.labels == label for label in np.unique(windows.labels)}
    recall = {name: _change(windows[rows], right[:, rows]) for name, rows in by_class.items()}
    return Comparison(
        len(windows), _change(windows, right), recall, 100 * float(np.mean(before.predicted == after.predicted))
    )


def overrun(before: Performance, after: Performance, max_loss: float, allow_chance: bool) -> str | None:
    """Return what `after` has lost beyond the budget of `max_loss` points, or None.

    With `allow_chance`, a loss counts only past two standard errors. A search must not allow that, since among many
    versions it would pick one that is truly worse.
    """
    comparison = compare(before.answers, after.answers)
    changes = {f"the recall of {name!r}": change for name, change in comparison.recall.items()}
    for name, change in (changes | {"validation accuracy": comparison.accuracy}).items():
        if change.loss - (min(change.noise, MAX_CHANCE) if allow_chance else 0) > max_loss + 1e-9:
            return f"{name} is {change}"
    # An incident that only just reaches the threshold can fall either way.
    borderline = max(before.caught // 4, before.incidents // 10) if allow_chance else 0
    if before.caught - after.caught > before.incidents * max_loss / 100 + borderline:
        return f"it catches {after.caught} of {after.incidents} incidents, and the fitted model {before.caught}"
    if after.false_alarms > before.false_alarms:
        return f"it raises {after.false_alarms} false alarms in validation, and the fitted model {before.false_alarms}"
    return None


def _change(windows: Windows, right: NDArray[np.bool_]) -> Change:
    """Take whether each window was right [2, n]. Windows that overlap err together, so they count as one draw."""
    before, after = 100.0 * right
    losses = before - after
    _, draw = np.unique((windows.recordings << 40) + windows.starts // windows.length, return_inverse=True)
    error = np.sqrt(np.sum(np.bincount(draw, losses - losses.mean()) ** 2)) / len(windows)
    return Change(float(before.mean()), float(after.mean()), float(2 * error))
