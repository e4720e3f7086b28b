"""Statistics of a window at several time scales, as a graph. `edge` and `baseline` read these.

Every size follows from the window's length, and none from a data set. On a long window, extremes and quantiles are
taken only of averages, so none can pick out the steps of one particular converter.
"""

import math

import numpy as np

from train.features.fft import power_spectrum
from train.onnx_builder import Graph, Value

POOL = 4  # Each scale averages this many samples of the one before.
MAX_COARSEST = 63
MAX_SPECTRUM, MAX_OUTLINE = 2048, 128  # Each uses the finest scale that is no longer than this.
BANDS = 24
QUANTILES = np.array([0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1])
# The stretches whose mean is compared with the level, in 24ths of the window, counted back from its end.
STRETCHES = [(skip, reach) for skip in (0, 1, 3) for reach in (3, 6, 9, 12, 15) if reach > skip]
MEAN, JITTER = [0.25] * POOL, [0.0, 1, -1, 0]  # Two kernels: a block's mean, and the step between two neighbours.
TINY, ROUNDING = 1e-18, 1e-6


def multiscale_features(g: Graph, _rate_hz: float | None = None) -> dict[str, Value]:
    """Return groups of features [batch, n] by name. Those that go unused are dropped from the graph."""
    op, lengths = g.op, scale_lengths(g.window)
    level = op.ReduceMean(g.samples, [1])
    scales, found = {lengths[0]: _last(g, g.samples, g.window, lengths[0])}, {"level": level}
    for scale, length in enumerate(lengths[1:], 1):
        x, steps = _each_block(g, scales[length * POOL], length, [MEAN, JITTER])
        scales[length] = x
        centred = op.Sub(x, level)
        found[f"variance {scale}"] = op.ReduceMean(op.Mul(centred, centred), [1])
        found[f"jitter {scale}"] = op.ReduceMean(op.Abs(steps), [1])
        found[f"maximum {scale}"], found[f"minimum {scale}"] = g.largest(x, length), g.smallest(x, length)
    fine, coarse = (max(each for each in scales if each <= limit) for limit in (MAX_SPECTRUM, MAX_OUTLINE))
    return found | _spectrum(g, op.Sub(scales[fine], level), fine, level) | _outline(g, scales[coarse], coarse, level)


def scale_lengths(window: int) -> list[int]:
    """Return the length of each scale. The finest comes first, and omits the oldest samples that do not pool evenly."""
    pools = 1
    while window // POOL**pools > MAX_COARSEST:
        pools += 1
    return [window // POOL**pools * POOL**power for power in range(pools, -1, -1)]


def band_widths(length: int) -> dict[str, int]:
    """Return the bins per band in each group of bands, for a spectrum of `length` samples. Bands start at bin 1."""
    return {"bands": max(length // 2 // BANDS, 2), "low bands": length // 2 // BANDS // 5}


def _each_block(g: Graph, x: Value, blocks: int, kernels: list[list[float]]) -> list[Value]:
    """Multiply each block by each kernel. Taking 16 blocks per row fills the vector lanes, and is 4 times faster."""
    together = math.gcd(blocks, 16)
    rows = g.reshape(x, blocks // together, together * POOL)
    return [g.reshape(g.op.MatMul(rows, g.constant(np.kron(np.eye(together), kernel).T)), blocks) for kernel in kernels]


def _spectrum(g: Graph, centred: Value, length: int, level: Value) -> dict[str, Value]:
    """Return the mean magnitude in equal bands and how far a peak stands above it, overall and in the lowest fifth."""
    op, found = g.op, {}
    power, bins = power_spectrum(g, centred, length)
    magnitude, in_order = op.Sqrt(power), np.unique(bins, return_index=True)[1][1:]
    floor = op.Add(op.Mul(op.Abs(level), ROUNDING), TINY)  # On a flat window, the bands hold only rounding errors.
    for name, width in band_widths(length).items():
        if width > 1:
            places = in_order[: min(BANDS, len(in_order) // width) * width].reshape(-1, width)
            bands = op.Gather(magnitude, g.constant(places, np.int32), axis=1)
            found[name] = op.ReduceMean(bands, [2], keepdims=0)
            found[f"lines in {name}"] = op.Div(op.ReduceMax(bands, [2], keepdims=0), op.Max(found[name], floor))
    return found


def _outline(g: Graph, x: Value, length: int, level: Value) -> dict[str, Value]:
    """Return quantiles of the last quarter and of what came before, and the steps in level between them."""
    op, quarter = g.op, length // 4
    earlier = _quantiles(g, g.columns(x, 0, length - quarter), length - quarter)
    recent = _quantiles(g, _last(g, x, length, quarter), quarter)
    ages = np.arange(length)[::-1] * 24 / length
    inside = np.array([(ages >= skip) & (ages < reach) for skip, reach in STRETCHES]).T
    steps = op.MatMul(op.Sub(x, level), g.constant(inside / np.maximum(inside.sum(axis=0), 1)))
    return {"earlier quantiles": earlier, "recent quantiles": recent, "change": op.Sub(recent, earlier), "steps": steps}


def _quantiles(g: Graph, x: Value, length: int) -> Value:
    ordered, _ = g.op.TopK(x, [length], largest=0, _outputs=2)
    return g.op.Gather(ordered, g.constant(np.round(QUANTILES * (length - 1)), np.int32), axis=1)


def _last(g: Graph, x: Value, length: int, count: int) -> Value:
    return g.columns(x, length - count, length) if count < length else x
