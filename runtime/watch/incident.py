"""The windows since a device's evidence was last zero, and what they say together."""

import math
from collections import deque

import numpy as np

from firmware_bridge import Floats
from runtime.card import Card
from runtime.events import UNFAMILIAR
from runtime.watch.explain import explain
from runtime.watch.preprocessor import PendingWindow

MAX_WINDOWS = 16
MIN_PROBABILITY = 1e-4  # With this floor, no single window can rule a class out.


class Incident:
    """A run of suspicious windows. One window often names the wrong attack, and their sum seldom does."""

    def __init__(self, card: Card, start: int) -> None:
        self._card, self.start = card, start  # This is where its first window starts.
        self._tails: deque[Floats] = deque(maxlen=MAX_WINDOWS)  # Those of the latest windows.
        self._votes = dict.fromkeys(card.hostile, 0.0)
        self._unfamiliar_lead, self._unfamiliar_cause = 0, ""

    def add(self, window: PendingWindow, scores: dict[str, float], unfamiliar: str | None) -> None:
        """Count a window that adds evidence. The probabilities of an `unfamiliar` one mean nothing."""
        self._tails.append(window.samples[-self._card.tail :].copy())
        if unfamiliar:
            self._unfamiliar_lead, self._unfamiliar_cause = self._unfamiliar_lead + 1, unfamiliar
            return
        self._unfamiliar_lead -= 1
        for name in self._votes:
            self._votes[name] += math.log(max(scores[name], MIN_PROBABILITY))

    @property
    def label(self) -> str:
        """The hostile class with the largest sum of log-probabilities, unless half the windows were unfamiliar."""
        if self._unfamiliar_lead >= 0 or not self._votes:
            return UNFAMILIAR
        return max(self._votes, key=self._votes.__getitem__)

    def explanation(self) -> str:
        """Say how the windows differ from normal ones."""
        if self.label == UNFAMILIAR:
            return self._unfamiliar_cause
        return explain(np.stack(self._tails), self._card)
