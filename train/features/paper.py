"""The paper's 11 features, as a graph that training and the model file both run."""

import numpy as np

from train.features.fft import power_spectrum
from train.features.median import median
from train.onnx_builder import Graph, Value

IN_TIME = ("mean", "deviation", "minimum", "maximum", "median", "skewness", "kurtosis")
NAMES = (*IN_TIME, "spectrum mean", "spectrum deviation", "spectrum maximum", "band energy")
BAND_HZ = 50
TINY = 1e-18  # This keeps a flat window's features finite.


def paper_features(g: Graph, rate_hz: float) -> dict[str, Value]:
    """Return each feature [batch, 1] by name. Those that go unused are dropped from the graph."""
    op, x = g.op, g.samples
    minimum = g.smallest(x, g.window)
    raised = op.Sub(x, minimum)  # This is exactly 0 on a flat window, where a rounded mean would leave noise.
    height = op.ReduceMean(raised, [1])
    mean, centred = op.Add(minimum, height), op.Sub(raised, height)
    deviation = op.Sqrt(op.ReduceMean(op.Mul(centred, centred), [1]))
    z = op.Mul(centred, op.Reciprocal(op.Max(deviation, TINY)))
    squares = op.Mul(z, z)
    skewness = op.ReduceMean(op.Mul(squares, z), [1])
    kurtosis = op.Sub(op.ReduceMean(op.Mul(squares, squares), [1]), 3.0)
    in_time = [mean, deviation, minimum, g.largest(x, g.window), median(g, mean, deviation, z), skewness, kurtosis]
    return dict(zip(NAMES, in_time + _spectral(g, centred, mean, rate_hz), strict=True))


def _spectral(g: Graph, centred: Value, mean: Value, rate_hz: float) -> list[Value]:
    """Return the features of the one-sided magnitudes. Bin 0 is added apart, as it would swamp the rest in float32."""
    op, count = g.op, g.window // 2 + 1
    power, bins = power_spectrum(g, centred, g.window)
    once = np.zeros(len(bins))
    once[np.unique(bins, return_index=True)[1][1:]] = 1
    magnitude = op.Sqrt(power)
    zero_bin = op.Mul(op.Abs(mean), float(g.window))
    zero_power = op.Mul(zero_bin, zero_bin)

    def total(values: Value, weights: np.ndarray, zero: Value) -> Value:
        return op.Add(op.ReduceSum(op.Mul(values, g.constant(weights)), [1]), zero)

    average = op.Div(total(magnitude, once, zero_bin), float(count))
    variance = op.Sub(op.Div(total(power, once, zero_power), float(count)), op.Mul(average, average))
    band = total(power, once * (bins * rate_hz <= BAND_HZ * g.window), zero_power)
    return [average, op.Sqrt(op.Relu(variance)), op.Max(g.largest(magnitude, len(bins)), zero_bin), band]
