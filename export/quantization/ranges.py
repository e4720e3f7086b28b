"""Maps real numbers to 8-bit integers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Without VNNI, x86 adds pairs of products in 16 bits. 2 * 255 * 64 fits, so every processor gives the same sums.
MAX_WEIGHT = 64
CALIBRATION_VALUES = 200_000


class Range(NamedTuple):
    """The values that a layer's input can take once it is quantized."""

    low: float
    high: float

    def unsigned(self) -> tuple[float, int]:
        """Return the scale and the zero point for uint8."""
        scale = max(self.high - self.low, 1e-12) / 255
        return scale, round(-self.low / scale)

    def signed(self) -> float:
        """Return the scale for int8 with a zero point of 0, the only kind that TensorRT takes."""
        return max(self.high, -self.low, 1e-12) / 127


def best_range(activations: NDArray) -> Range:
    """Return the range with the least squared error, which clips rare spikes when that pays. It always holds 0."""
    values = activations.ravel()
    if len(values) > CALIBRATION_VALUES:
        values = np.random.default_rng(0).choice(values, CALIBRATION_VALUES)
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    shares = 0.85 ** np.arange(16)
    lows = {share * low: np.mean(np.minimum(values - share * low, 0) ** 2) for share in shares}
    highs = {share * high: np.mean(np.maximum(values - share * high, 0) ** 2) for share in shares}
    ranges = [Range(float(low), float(high)) for low in lows for high in highs]
    return min(ranges, key=lambda each: lows[each.low] + highs[each.high] + each.unsigned()[0] ** 2 / 12)


def quantize_weights(weights: NDArray, channel_axis: int | None) -> tuple[NDArray[np.int8], NDArray]:
    """Return integer weights, and a scale for each channel along `channel_axis`, or one for all if that is None."""
    others = tuple(axis for axis in range(weights.ndim) if axis != channel_axis)
    scales = np.abs(weights).max(axis=others, keepdims=True) / MAX_WEIGHT
    scales = np.where(scales > 1e-12, scales, scales.max() or 1)
    return np.round(weights / scales).astype(np.int8), scales.ravel()
