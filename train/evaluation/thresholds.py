"""Sets the alarm's allowance and threshold from a budget of false alarms and from held-out normal windows."""

import math

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp

from runtime.card import AlarmSettings
from runtime.watch.cusum import Cusum, evidence_of, log_odds
from train.data import Windows

FALSE_ALARMS_PER_DAY = 1.0
CLIP = 7.0  # In log-odds. No window is trusted beyond 1 in 1000.
SECONDS_PER_DAY = 86_400
# The lowest threshold and allowance for one false alarm per day. On a fast monitor one window is then never enough.
# Those for a slow plug, where an attack may last two windows, were measured on PowerIDS.
FAST, SLOW = (1.1 * CLIP, 0.0), (4.0, 1.0)
SLOPES = (0.8, 0.3)  # Both fall by this much when the budget grows by a factor of e.
MIN_THRESHOLD, MIN_ALLOWANCE = 1.0, -2.0
CAUTION = 5.0  # A model from little data errs more, so the allowance rises by this over the number of windows.
MIN_DRIFT = 0.4  # Normal windows must take back at least this much evidence on average.


def fit_alarm_settings(normal: Windows, hostile: NDArray, budget: float) -> AlarmSettings:
    """Return the most sensitive settings that `budget`, in false alarms per day, and the `normal` windows allow.

    `hostile` [n] is the model's probability of an attack in each of them. Minutes of data cannot show a rate of one
    per day, so they can only make the settings stricter than those that the budget alone gives.
    """
    data, seconds = normal.data, len(normal) * normal.hop / normal.data.rate_hz
    threshold, allowance = np.subtract(SLOW if data.is_slow else FAST, np.multiply(SLOPES, math.log(budget))).tolist()
    allowance += 0 if data.is_slow else CAUTION / max(len(normal), 1)
    odds = [log_odds(value, CLIP) for value in hostile.tolist()]
    # One imagined window, a little worse than any seen, stands for the errors that so little data cannot show.
    odds.append(min(max([*odds, 0]) + 1, CLIP))
    for each in np.linspace(np.clip(allowance, MIN_ALLOWANCE, CLIP / 2), CLIP / 2, 15).tolist():
        settings = AlarmSettings(math.inf, CLIP, each, budget, seconds)
        evidence = np.array([evidence_of(value, settings) for value in odds])
        if evidence.mean() <= -MIN_DRIFT:
            break
    peaks = _peaks(normal, hostile, settings)
    allowed = int(budget * seconds / SECONDS_PER_DAY / 2)  # So many of the peaks may be alarms.
    peak = peaks[allowed] if allowed < len(peaks) else 0
    windows_per_alarm = SECONDS_PER_DAY * data.rate_hz / normal.tail / budget
    measured = peak + 0.5 if data.is_slow else max(1.5 * peak, _lundberg_threshold(evidence, windows_per_alarm))
    return replace(settings, threshold=max(threshold, measured, MIN_THRESHOLD))


def _peaks(normal: Windows, hostile: NDArray, settings: AlarmSettings) -> list[float]:
    """Return the highest sum of each run of evidence, largest first."""
    peaks = [0.0]
    for recording in np.unique(normal.recordings):
        cusum = Cusum(settings, normal.hop / normal.tail)
        for value in hostile[normal.recordings == recording].tolist():
            if peaks[-1] and not cusum.total:
                peaks.append(0.0)
            cusum.add_verdict(value)
            peaks[-1] = max(peaks[-1], cusum.total)
    return sorted(peaks, reverse=True)


def _lundberg_threshold(evidence: NDArray, windows_per_alarm: float) -> float:
    """Return the sum that independent windows like these would reach once in so many, or 0 if there is none.

    By Lundberg's inequality, the chance of reaching h is under exp(-h * decay), where exp(evidence * decay) has a
    mean of 1. A slow plug's windows overlap and are few, so this says nothing there.
    """
    if not evidence.max() > 0 > evidence.mean() + 1e-3:
        return 0
    decay = brentq(lambda decay: logsumexp(decay * evidence) - math.log(len(evidence)), 1e-6, 1e9)
    return math.log(max(windows_per_alarm, 1)) / decay
