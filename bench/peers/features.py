"""The paper's 11 features, as a careful user of NumPy or PyTorch would write them."""

from collections.abc import Callable

import numpy as np
import scipy.fft
import torch

from firmware_bridge import Floats
from runtime import Predict
from train.features.paper import BAND_HZ, TINY


def numpy_features(rate_hz: float) -> Predict:
    """Return the features as a function in float32. SciPy's `skew` and `kurtosis` alone would take a millisecond."""

    def features(x: Floats) -> Floats:
        length = x.shape[1]
        mean = x.sum(1) / length
        centred = x - mean[:, None]
        squares = centred * centred
        variance = np.maximum(squares.sum(1) / length, TINY)
        deviation = np.sqrt(variance)
        skewness = _dot(squares, centred) / (length * variance * deviation)
        kurtosis = _dot(squares, squares) / (length * variance * variance) - 3
        halves = np.partition(x, length // 2)  # Asking for one place is quicker than `median`, which asks for three.
        lower, upper = halves[:, : (length + 1) // 2], halves[:, length // 2 :]
        in_time = [mean, deviation, lower.min(1), upper.max(1), (lower.max(1) + upper[:, 0]) / 2, skewness, kurtosis]
        magnitude = np.abs(scipy.fft.rfft(x))
        bins, band = magnitude.shape[1], magnitude[:, : int(BAND_HZ * length / rate_hz) + 1]
        average, power = magnitude.sum(1) / bins, _dot(magnitude, magnitude) / bins
        spectral = [average, np.sqrt(np.abs(power - average * average)), magnitude.max(1), _dot(band, band)]
        return np.stack(in_time + spectral, 1)

    return features


def torch_features(rate_hz: float) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return the features as a function in PyTorch."""

    def features(x: torch.Tensor) -> torch.Tensor:
        deviation, mean = torch.std_mean(x, 1, correction=0)
        z, magnitude = (x - mean[:, None]) / deviation[:, None], torch.fft.rfft(x).abs()
        band = magnitude[:, : int(BAND_HZ * x.shape[1] / rate_hz) + 1]
        in_time = [mean, deviation, *torch.aminmax(x, dim=1), x.median(1).values, (z**3).mean(1), (z**4).mean(1) - 3]
        spectral = [magnitude.mean(1), magnitude.std(1, correction=0), magnitude.amax(1), (band**2).sum(1)]
        return torch.stack(in_time + spectral, 1).nan_to_num()

    return features


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)
