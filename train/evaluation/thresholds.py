"""Sets the alarm threshold from held-out normal windows."""

import math

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp

from runtime.card import AlarmSettings
from runtime.watch.cusum import Cusum, log_odds
from train.data import Windows

FALSE_ALARMS_PER_DAY = 1.0
CLIP = 7.0  # In log-odds. No window is trusted beyond 1 in 1000.
SECONDS_PER_DAY = 86_400


def fit_alarm_settings(normal: Windows, hostile: NDArray, budget: float) -> AlarmSettings:
    """Return the lowest threshold that meets `budget` in theory, and that the `normal` windows stay well under.

    `hostile` [n] is the model's probability of an attack in each of them, and `budget` is in false alarms per day.

    Minutes of data cannot show a rate of one per day. For independent windows, Lundberg's inequality extends them: the
    chance of reaching h is under exp(-h * decay), where exp(evidence * decay) has a mean of 1. Errors come in runs,
    though, so the highest evidence that these windows really reach bounds the threshold too.
    """
    rate_hz = normal.data.rate_hz
    odds = np.array([log_odds(value, CLIP) for value in hostile.tolist()])
    # One imagined window, a little worse than any seen, stands for the errors that so little data cannot show.
    odds_and_unseen = np.append(odds, min(odds.max(initial=0) + 1, CLIP))
    allowance = float(np.clip(odds_and_unseen.mean() + 0.5, 0, CLIP / 2))  # The limit keeps an alarm possible.
    evidence = odds_and_unseen - allowance
    decay = math.inf
    if evidence.max() > 0 > evidence.mean() + 1e-3:
        decay = brentq(lambda decay: logsumexp(decay * evidence) - math.log(len(evidence)), 1e-6, 1e9)
    in_theory = math.log(max(SECONDS_PER_DAY * rate_hz / normal.tail / budget, 1)) / decay

    settings = AlarmSettings(math.inf, CLIP, allowance, budget, 0.0)
    overlap_weight, peak = min((normal.data.hop or normal.tail) / normal.tail, 1), 0.0
    for recording in np.unique(normal.recordings):
        running = Cusum(settings, overlap_weight)
        for value in hostile[normal.recordings == recording].tolist():
            running.add_verdict(value)
            peak = max(peak, running.total)
    threshold = max(in_theory, 1.5 * peak, 1.1 * CLIP)  # The floor means that one window is never enough.
    return replace(settings, threshold=threshold, normal_seconds=len(normal) * overlap_weight * normal.tail / rate_hz)
