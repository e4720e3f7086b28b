"""What a card says of the data: what is familiar, what is normal, when to alarm, and how often the model is right."""

import math

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import logsumexp

from firmware_bridge.recording import Floats
from runtime.card import AlarmSettings, Card, Origin, TrainingRange
from runtime.profiling.timing import Predict
from runtime.watch.cusum import Cusum, log_odds
from runtime.watch.explain import summary_statistics
from runtime.watch.input_range import level_and_std
from train.data.dataset import Windows
from train.data.splits import Split

FALSE_ALARMS_PER_DAY = 1.0
CLIP = 7.0  # log-odds; no window is trusted beyond 1 in 1000
DAY_S = 86_400


def describe(model: str, train: Windows, seed: int) -> Card:
    data = train.data
    seen = train[~train.hostile] if model == "baseline" else train
    return Card(
        model=model,
        classes=data.classes,
        hostile=data.hostile,
        window=train.length,
        tail=train.tail,
        rate_hz=data.rate_hz,
        unit=data.unit,
        trained_on=Origin(data.name, data.digest, data.simulated, seed, len(seen)),
        familiar=_familiar(seen),
        normal=_normal(train[~train.hostile]),
    )


def appraise(card: Card, predict: Predict, split: Split, budget: float = FALSE_ALARMS_PER_DAY) -> Card:
    """Add alarm settings, from validation data, and the accuracy on both held-out parts."""
    held_out = {"validation": split.validation, "test": split.test}
    answers = {name: windows.map(predict) for name, windows in held_out.items() if len(windows)}
    accuracy = {name: float(np.mean(answers[name].argmax(1) == held_out[name].labels)) for name in answers}
    normal = ~split.validation.hostile
    alarm = alarm_settings(split.validation[normal], hostility(card, answers["validation"][normal]), budget)
    return replace(card, accuracy=accuracy, alarm=alarm)


def hostility(card: Card, probabilities: Floats) -> NDArray:
    return probabilities[:, np.isin(card.classes, card.hostile)].sum(axis=1)


def alarm_settings(normal: Windows, hostile: NDArray, budget: float) -> AlarmSettings:
    """The lowest threshold that meets the budget in theory, and that the held-out normal windows stay well under.

    Minutes of data cannot show a rate of one a day. For independent windows, Lundberg's inequality extends them: the
    chance of reaching h is under exp(-h * decay), where exp(evidence * decay) has a mean of 1. Errors come in runs,
    though, so the highest evidence that these windows really reach bounds the threshold too.
    """
    rate_hz = normal.data.rate_hz
    odds = np.array([log_odds(value, CLIP) for value in hostile.tolist()])
    # One made-up window, a little worse than any seen, stands for the errors that so little data cannot show.
    odds_and_unseen = np.append(odds, min(odds.max(initial=0) + 1, CLIP))
    allowance = float(
        np.clip(odds_and_unseen.mean() + 0.5, 0, CLIP / 2)
    )  # bounded, so that an alarm is always possible
    evidence = odds_and_unseen - allowance
    decay = math.inf
    if evidence.max() > 0 > evidence.mean() + 1e-3:
        decay = brentq(lambda decay: logsumexp(decay * evidence) - math.log(len(evidence)), 1e-6, 1e9)
    in_theory = math.log(max(DAY_S * rate_hz / normal.tail / budget, 1)) / decay

    settings = AlarmSettings(math.inf, CLIP, allowance, budget, 0.0)
    share, peak = min((normal.data.hop or normal.tail) / normal.tail, 1), 0.0
    for recording in np.unique(normal.recordings):
        running = Cusum(settings, share)
        for value in hostile[normal.recordings == recording].tolist():
            running.add_verdict(value)
            peak = max(peak, running.total)
    threshold = max(in_theory, 1.5 * peak, 1.1 * CLIP)  # the last, so that one window is never enough
    return replace(settings, threshold=threshold, normal_seconds=len(normal) * share * normal.tail / rate_hz)


def _familiar(train: Windows) -> TrainingRange:
    levels, spreads = np.array([level_and_std(window) for chunk in train.chunks() for window in chunk]).T
    longest_flat = 0
    if not spreads.min():
        for recording, start, stop in train.spans:
            changes = np.flatnonzero(np.diff(train.data.recordings[recording].samples[start:stop]))
            longest_flat = max(longest_flat, int(np.diff([-1, *changes, stop - start - 1]).max()))
    level, spread = ((float(values.min()), float(values.max())) for values in (levels, spreads))
    return TrainingRange(level, spread, longest_flat)


def _normal(windows: Windows) -> dict[str, tuple[float, float, float]]:
    normal = {}
    for name, values in summary_statistics(windows.subsample(500).samples(), windows.data.rate_hz).items():
        low, typical, high = (float(f"{value:.5g}") for value in np.percentile(values, [1, 50, 99]))
        normal[name] = (low, typical, high)
    return normal
