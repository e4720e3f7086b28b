"""Chooses a few windows whose answers every correct engine must reproduce."""

import numpy as np
from msgspec.structs import replace

from runtime import Model
from runtime.card import KnownAnswer
from runtime.watch.input_range import levels_and_stds
from train.data import Windows

TOLERANCES = {"float32": 0.02, "float16": 0.05, "int8": 0.05}  # Rounding may change the votes of a few trees.
CANDIDATES, KEPT, NUDGES = 48, 4, 8


def known_answers(model: Model, train: Windows, tolerance: float) -> tuple[KnownAnswer, ...]:
    """Choose windows that lie away from thresholds, so that rounding cannot move them, and that differ most."""
    levels, stds = levels_and_stds(train.subsample(CANDIDATES).samples())
    floor = max(stds) / 10 or 1.0
    candidates = [
        KnownAnswer(seed, float(f"{level:.3g}"), float(f"{max(std, floor):.2g}"))
        for seed, (level, std) in enumerate(zip(levels, stds, strict=True))
    ]
    windows = np.array([candidate.window(model.window) for candidate in candidates])
    answers, random = model.predict(windows), np.random.default_rng(0)
    sensitivity = np.zeros(len(windows))
    for _ in range(NUDGES):
        noise = 1e-3 * windows.std(axis=1, keepdims=True) * random.standard_normal(windows.shape)
        nudged = model.predict((windows + noise) * random.normal(1, 1e-5))
        sensitivity = np.maximum(sensitivity, np.abs(nudged - answers).max(axis=1))
    steady = np.flatnonzero(sensitivity <= max(tolerance / 5, sensitivity.min()))
    kept = [steady[0]]
    for _ in range(min(KEPT, len(steady)) - 1):
        distance = np.abs(answers[steady, None] - answers[kept]).sum(axis=2).min(axis=1)
        kept.append(steady[np.argmax(np.where(np.isin(steady, kept), -1, distance))])
    rounded = answers.astype(float).round(5).tolist()
    return tuple(replace(candidates[row], probabilities=tuple(rounded[row])) for row in kept)
