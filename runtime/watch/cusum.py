"""From a verdict a window to one alarm and one clear an incident."""

import math

from runtime.card import AlarmSettings

CALM_WINDOWS = 4  # the fewest windows that clear an alarm


def log_odds(hostile: float, clip: float) -> float:
    hostile = min(max(hostile, 1e-9), 1 - 1e-9)
    return min(max(math.log(hostile / (1 - hostile)), -clip), clip)


class Cusum:
    """A cumulative sum with hysteresis: raised at the threshold, and cleared only when it is back at zero."""

    def __init__(self, settings: AlarmSettings, share: float = 1.0) -> None:
        self._settings = settings
        self._share = min(share, 1.0)  # overlapping windows repeat each other, so each counts for its new part
        self._ceiling = settings.threshold + (CALM_WINDOWS - 1) * settings.clip
        self.total = 0.0
        self.raised = False

    def add_verdict(self, hostile: float) -> None:
        self._add(log_odds(hostile, self._settings.clip) - self._settings.allowance)

    def add_unfamiliar(self) -> None:
        self._add(self._settings.threshold * 0.4)  # so three in a row raise an alarm

    def _add(self, amount: float) -> None:
        self.total = min(max(self.total + self._share * amount, 0.0), self._ceiling)
        if not self.raised and self.total >= self._settings.threshold:
            self.raised, self.total = True, self._ceiling
        elif self.total == 0:
            self.raised = False
