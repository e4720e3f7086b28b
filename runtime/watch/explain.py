"""A few traits of a window that a person can picture, and how they differ from normal."""

import numpy as np

from firmware_bridge.recording import Floats

BANDS = 6  # octaves, down from half the rate
BURST_SLICES = 30


def summary_statistics(windows: Floats, rate_hz: float) -> dict[str, Floats]:
    """Each trait of each window, in the samples' unit."""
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


def explain(windows: Floats, rate_hz: float, unit: str | None, normal: dict[str, tuple[float, float, float]]) -> str:
    """The traits that lie furthest outside their normal range, in plain words."""
    suffix = f" {unit}" if unit else ""
    departures = []
    for name, values in summary_statistics(windows, rate_hz).items():
        value, (low, typical, high) = float(np.median(values)), normal[name]
        edge, direction = (high, "higher") if value > typical else (low, "lower")
        distance = abs(value - typical) / max(abs(edge - typical), 1e-12)  # 1 at the edge of normal
        text = f"{name} is {direction}: {value:.3g}{suffix}, normally {low:.3g} to {high:.3g}"
        departures.append((distance, text))
    departures.sort(reverse=True)
    outside = [text for distance, text in departures[:3] if distance > 1]
    return (
        "; ".join(outside)
        or f"each trait is in its normal range, but their mix is not; most of all, {departures[0][1]}"
    )
