"""Turns per-window verdicts into one alarm and one clear per incident, with a CUSUM test."""

import math

from runtime.card import AlarmSettings

# A normal window takes back at most this share of the clip. So an attack in every other window still adds up.
RELIEF = 0.4
HOLD_WINDOWS = 2  # An alarm outlasts the evidence of its threshold by this many normal windows.


def log_odds(hostile: float, clip: float) -> float:
    """Return the log-odds of the probability `hostile`, limited to ±`clip`."""
    hostile = min(max(hostile, 1e-9), 1 - 1e-9)
    return min(max(math.log(hostile / (1 - hostile)), -clip), clip)


def evidence_of(odds: float, settings: AlarmSettings) -> float:
    """Return what a whole window with these log-odds adds to the sum."""
    return min(max(odds - settings.allowance, -RELIEF * settings.clip), settings.clip)


def ceiling(settings: AlarmSettings) -> float:
    """Return the most that the sum can hold. It jumps there when the alarm is raised."""
    return settings.threshold + HOLD_WINDOWS * RELIEF * settings.clip


class Cusum:
    """A cumulative sum of evidence with hysteresis: it is raised at the threshold, and cleared only at zero.

    Overlapping windows repeat each other, so each counts for `overlap_weight`, the share of it that is new.
    """

    def __init__(self, settings: AlarmSettings, overlap_weight: float = 1.0) -> None:
        self._settings, self._overlap_weight, self._ceiling = settings, min(overlap_weight, 1.0), ceiling(settings)
        self.total = 0.0
        self.raised = False

    def add_verdict(self, hostile: float) -> float:
        """Add a window that is hostile with this probability, and return its evidence."""
        return self._add(evidence_of(log_odds(hostile, self._settings.clip), self._settings))

    def add_unfamiliar(self) -> float:
        """Add a window outside the training range. It counts as certainly hostile, or more so that three alarm."""
        return self._add(max(evidence_of(self._settings.clip, self._settings), 0.4 * self._settings.threshold))

    def _add(self, evidence: float) -> float:
        self.total = min(max(self.total + self._overlap_weight * evidence, 0.0), self._ceiling)
        if not self.raised and self.total >= self._settings.threshold:
            self.raised, self.total = True, self._ceiling
        elif self.total == 0:
            self.raised = False
        return evidence
