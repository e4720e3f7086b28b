"""Scores any predictor on labelled windows, giving each window the label that the runtime would give it."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime import Card, Predict
from runtime.card import ANOMALOUS
from runtime.watch.input_range import RangeCheck, levels_and_stds
from train.data import Windows


class Predictor(Protocol):
    """A fitted model, an exported file, or a `Scorer`."""

    @property
    def card(self) -> Card | None:
        """The card, whose training range tells which windows are unfamiliar."""

    @property
    def predict(self) -> Predict:
        """The function from raw windows [n, window] to a score per class [n, classes]."""


class Scorer(NamedTuple):
    """A bare function as a `Predictor`. Without a card, no window is unfamiliar."""

    predict: Predict
    card: Card | None = None


class Evaluation(NamedTuple):
    """A predictor's answers on some windows."""

    windows: Windows
    probabilities: Floats  # [n, classes]
    unfamiliar: NDArray[np.bool_]  # [n]

    @property
    def predicted(self) -> NDArray[np.int64]:
        """Each window's class. An unfamiliar one has the number after the last, unless "anomalous" is a class."""
        classes = self.windows.data.classes
        outside = classes.index(ANOMALOUS) if ANOMALOUS in classes else len(classes)
        return np.where(self.unfamiliar, outside, self.probabilities.argmax(axis=1))

    @property
    def flagged(self) -> NDArray[np.bool_]:
        """Whether each window counts towards an alarm: it got a hostile class, or is unfamiliar."""
        return np.append(np.isin(self.windows.data.classes, self.windows.data.hostile), True)[self.predicted]

    @property
    def correct(self) -> NDArray[np.bool_]:
        """Whether each window got its own label."""
        return self.predicted == self.windows.labels

    @property
    def accuracy(self) -> float:
        """The share of windows that got their own label."""
        return float(self.correct.mean())

    @property
    def recall(self) -> dict[str, float]:
        """The share of each class's windows that got their own label, for the classes that have windows."""
        correct, labels = self.correct, self.windows.labels
        return {self.windows.data.classes[label]: float(correct[labels == label].mean()) for label in np.unique(labels)}

    @property
    def hostility(self) -> NDArray:
        """The model's probability [n] that each window is of a hostile class."""
        return self.probabilities[:, np.isin(self.windows.data.classes, self.windows.data.hostile)].sum(axis=1)


def evaluate(predictor: Predictor, windows: Windows) -> Evaluation:
    """Run `predictor` on `windows`, and find those that are outside its training range."""
    unfamiliar = np.zeros(len(windows), bool)
    if predictor.card:
        hops = np.minimum(np.diff(windows.starts, prepend=0), windows.length).tolist()
        is_first = np.diff(windows.recordings, prepend=-1) != 0
        summaries = (pair for chunk in windows.chunks() for pair in zip(*levels_and_stds(chunk), strict=True))
        for row, (level, std) in enumerate(summaries):
            if is_first[row]:
                check = RangeCheck(predictor.card.training_range, windows.length)
            unfamiliar[row] = check.out_of_range_reason(level, std, hops[row]) is not None
    return Evaluation(windows, windows.map(predictor.predict), unfamiliar)
