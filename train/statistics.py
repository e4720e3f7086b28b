"""What `edge` and `baseline` read from a window: statistics at several time scales, as a graph.

Every size follows from the window's length, and none from a data set. Extremes and quantiles are taken only of
averages, so that no statistic can pick out the steps of one particular converter.
"""

import numpy as np
from scipy.fft import prev_fast_len

from train.graph import Graph, Value
from train.spectrum import power_spectrum

POOL = 4  # each scale averages this many samples of the one before
SHORTEST_SCALE = 16
SPECTRUM_UP_TO, OUTLINE_UP_TO = 2048, 128  # each takes the finest scale that is no longer than this
BANDS = 24
QUANTILES = np.array([0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1])
TINY = 1e-18


def statistics(g: Graph) -> dict[str, Value]:
    """Named groups of columns. Those that go unused cost nothing."""
    op = g.op
    found: dict[str, Value] = {}
    scales = {g.window: g.samples}
    length, x = g.window, g.samples
    while length >= POOL * SHORTEST_SCALE or length == g.window:
        blocks = g.reshape(_last(g, x, length, length // POOL * POOL), length // POOL, POOL)
        length //= POOL
        x = scales[length] = g.reshape(op.MatMul(blocks, g.constant(np.full((POOL, 1), 1 / POOL))), length)
        for name, wave in ("jitter", [[0], [1], [-1], [0]]), ("slope", [[1], [1], [-1], [-1]]):
            found[f"{name} {length}"] = op.ReduceMean(op.Abs(op.MatMul(blocks, g.constant(wave))), [1], keepdims=0)
        mean = op.ReduceMean(x, [1])
        found.setdefault("level", mean)
        centred = op.Sub(x, mean)
        squares = op.Mul(centred, centred)
        variance = op.Max(op.ReduceMean(squares, [1]), TINY)
        found[f"variance {length}"] = variance
        found[f"skew {length}"] = op.Div(op.ReduceMean(op.Mul(centred, op.Abs(centred)), [1]), variance)
        found[f"abs {length}"] = op.Div(op.ReduceMean(op.Abs(centred), [1]), op.Sqrt(variance))
        found[f"kurt {length}"] = op.Div(op.ReduceMean(op.Mul(squares, squares), [1]), op.Mul(variance, variance))
        found[f"max {length}"] = op.ReduceMax(x, [1])
        found[f"min {length}"] = op.ReduceMin(x, [1])
        found[f"rmax {length}"] = op.ReduceMax(centred, [1])
        found[f"rmin {length}"] = op.ReduceMin(centred, [1])
    length = max(each for each in scales if each <= SPECTRUM_UP_TO)
    size = prev_fast_len(length, real=True)
    power, bins = power_spectrum(g, op.Sub(_last(g, scales[length], length, size), found["level"]), size)
    place = np.unique(bins, return_index=True)[1][1:]
    magnitude = op.Sqrt(power)
    for name, share in ("all", 1), ("low", 5), ("lowest", 20):
        width = max(len(place) // share // BANDS, 1)
        bands = op.Gather(
            magnitude, g.constant(place[: min(BANDS, len(place)) * width].reshape(-1, width), np.int32), axis=1
        )
        found[f"band {name}"] = op.ReduceMean(bands, [2], keepdims=0)
        found[f"peak {name}"] = op.ReduceMax(bands, [2], keepdims=0)
        found[f"ratio {name}"] = op.Div(found[f"peak {name}"], op.Max(found[f"band {name}"], TINY))
    length = max(each for each in scales if each <= OUTLINE_UP_TO)
    x, recent = scales[length], length // 4
    found["quantiles"] = _quantiles(g, x, length)
    found["recent"] = _quantiles(g, _last(g, x, length, recent), recent)
    found["change"] = op.Sub(found["recent"], _quantiles(g, g.columns(x, 0, length - recent), length - recent))
    found["wchange"] = op.Sub(found["recent"], found["quantiles"])
    found["rquantiles"] = op.Sub(found["quantiles"], found["level"])
    found["fine"] = _quantiles(g, scales[468], 468) if 468 in scales else found["level"]
    ages = np.arange(length)[::-1, None] / length * 24
    boxes = np.hstack([(ages >= a) & (ages < b) for a in (0, 1, 3) for b in (3, 4.5, 6, 8, 10, 12, 15) if b > a + 1])
    found["boxes"] = op.MatMul(op.Sub(x, found["level"]), g.constant(boxes / boxes.sum(axis=0)))
    found["aboxes"] = op.MatMul(x, g.constant((boxes / boxes.sum(axis=0))[:, [0, 2, 5]]))
    return found


def _quantiles(g: Graph, x: Value, length: int) -> Value:
    ordered, _ = g.op.TopK(x, [length], largest=0, _outputs=2)
    return g.op.Gather(ordered, g.constant(np.round(QUANTILES * (length - 1)), np.int32), axis=1)


def _last(g: Graph, x: Value, length: int, count: int) -> Value:
    return g.columns(x, length - count, length) if count < length else x
