"""Explains an alarm by a few statistics that a person can picture, and how they differ from normal."""

import numpy as np

from firmware_bridge import Floats
from runtime.card import Card

BANDS = 6  # The bands are octaves, down from half the rate.
BURST_SLICES = 30


def summary_statistics(windows: Floats, rate_hz: float) -> dict[str, Floats]:
    """Return each statistic [n] of windows [n, window] by name, in the samples' unit."""
    length = windows.shape[1]
    level = windows.mean(axis=1)
    centred = windows - level[:, None]
    size = max(1, length // BURST_SLICES)
    slices = centred[:, : length // size * size].reshape(len(windows), -1, size).mean(axis=2)
    found = {"level": level, "burstiness": slices.max(axis=1) - np.median(slices, axis=1)}
    power = 2 * np.abs(np.fft.rfft(centred) / length) ** 2
    hertz = np.fft.rfftfreq(length, 1 / rate_hz)
    for band in range(BANDS):
        high = rate_hz / 2 ** (band + 1)
        low = high / 2 if band < BANDS - 1 else 0
        if (inside := (hertz > low) & (hertz <= high)).any():
            found[f"activity at {low:.4g} to {high:.4g} Hz"] = np.sqrt(power[:, inside].sum(axis=1))
    return found


def explain(windows: Floats, card: Card) -> str:
    """Describe the statistics of windows [n, window] that lie furthest outside their normal range."""
    suffix = f" {card.unit}" if card.unit else ""
    departures = []
    statistics = summary_statistics(windows, card.rate_hz)
    for name in statistics.keys() & card.normal.keys():
        value, (low, typical, high) = float(np.median(statistics[name])), card.normal[name]
        if name == "level" and len(card.states) > 1:  # The range of all states would hide the levels between them.
            nearest_state = min(card.states, key=lambda state: abs(state.level - value))
            low, typical, high = (nearest_state.level + each * nearest_state.level_std for each in (-3, 0, 3))
        edge, direction = (high, "higher") if value > typical else (low, "lower")
        distance = abs(value - typical) / max(abs(edge - typical), 1e-12)  # It is 1 at the edge of the normal range.
        text = f"{name} is {direction}: {value:.3g}{suffix}, normally {low:.3g} to {high:.3g}"
        departures.append((distance, text))
    departures.sort(reverse=True)
    outside = [text for distance, text in departures[:3] if distance > 1]
    nearest = [f"no statistic is out of its normal range, but {text}" for _, text in departures[:1]]
    return "; ".join(outside or nearest) or "the model's card has no normal ranges to compare with"
