"""Saliency over time and frequency, by occlusion: each part of a window is in turn replaced by a normal window's.

It needs only answers and no gradients, so it explains the very file that runs, in INT8 and with a forest too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats

STRETCHES, BANDS = 8, 12


class Saliency(NamedTuple):
    """How far the score falls on average when a part is made normal."""

    seconds: NDArray  # The edges of the stretches.
    hertz: NDArray  # The edges of the bands.
    level: float
    by_stretch: NDArray  # [stretches]
    by_band: NDArray  # [bands]
    by_tile: NDArray  # [bands, stretches]


def saliency(score: Callable[[Floats], Floats], windows: Floats, normal: Floats, rate_hz: float) -> Saliency:
    """Occlude each of `windows` [n, window] with one of `normal`. `score` maps windows to one number each."""
    length = windows.shape[1]
    times = np.linspace(0, length, min(STRETCHES, length // 4) + 1).round().astype(int)
    # Bands widen with frequency, but none is so narrow that a stretch could not resolve it.
    bins = np.unique((1 + np.linspace(0, 1, min(BANDS, length // 8) + 1) ** 2 * (length // 2)).round().astype(int))
    in_stretch, in_band = _masks(times, length), _masks(bins, length // 2 + 1)
    falls = []
    for number, window in enumerate(windows):
        change = normal[number % len(normal)] - window.astype(float)
        bands = np.fft.irfft(np.fft.rfft(change) * in_band, length)
        tiles = (bands[:, None] * in_stretch).reshape(-1, length)
        changes = np.vstack(
            [0 * change, np.full(length, change.mean()), (change - change.mean()) * in_stretch, bands, tiles]
        )
        scores = score((window + changes).astype(np.float32))
        falls.append(scores[0] - scores[1:])
    level, by_stretch, by_band, by_tile = np.split(
        np.mean(falls, axis=0), np.cumsum([1, len(in_stretch), len(in_band)])
    )
    edges = times / rate_hz, (bins - 0.5) * rate_hz / length
    return Saliency(*edges, float(level[0]), by_stretch, by_band, by_tile.reshape(len(in_band), -1))


def _masks(edges: NDArray, length: int) -> NDArray:
    places = np.arange(length)
    return (edges[:-1, None] <= places) & (places < edges[1:, None])
