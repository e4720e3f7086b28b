"""Statistics of a slow plug's readings, as a graph. They are quantiles, since a plug's readings have many spikes."""

import numpy as np

from train.features.multiscale import multiscale_features
from train.onnx_builder import Graph, Value

TAIL_SECONDS, WINDOW_SECONDS = 30, 120
LEVEL_FEATURES = ("level", "spread", "lasting spread", "latest level", "earliest level")
# These mark the onset features that measure how far the end of a window lies above its start.
_STEP_IS_RISE = np.repeat([False, True, False, True, True, False], [6, 2, 6, 2, 20, 5])
IS_RISE = np.concatenate([_STEP_IS_RISE, _STEP_IS_RISE, [False] * 3])
ONSET_FEATURES = len(IS_RISE)
QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
NOISE_FLOOR = 0.005  # In watts.


def samples_per_second(rate_hz: float) -> int:
    """Return how many samples are averaged into one reading, so that readings come at about 1 Hz."""
    return max(round(rate_hz), 1)


def plug_features(g: Graph, rate_hz: float) -> dict[str, Value]:
    """Return `LEVEL_FEATURES` [batch, 1] and, from a window of two minutes, "onset" [batch, `ONSET_FEATURES`]."""
    op, (x, length) = g.op, _readings(g, rate_hz)
    tail, half = min(length, TAIL_SECONDS), min(length, TAIL_SECONDS) // 2

    def level_and_spread(start: int, count: int) -> tuple[Value, Value]:
        low, middle, high = _quantiles(g, x, start, count, (0.1,), (0.5,), (0.9,))
        return middle, op.Sub(high, low)

    (_, before), (latest, after) = level_and_spread(length - 2 * half, half), level_and_spread(length - half, half)
    lasting = op.Min(before, after)  # One step in the level spreads only one of the halves.
    values = *level_and_spread(length - tail, tail), lasting, latest, level_and_spread(0, tail)[0]
    found = dict(zip(LEVEL_FEATURES, values, strict=True))
    return found | ({"onset": _onset(g, x)} if length == WINDOW_SECONDS else {})


def multiscale_and_plug_features(g: Graph, rate_hz: float) -> dict[str, Value]:
    """Return the features of `edge` on a slow plug."""
    return multiscale_features(g) | {f"plug {name}": value for name, value in plug_features(g, rate_hz).items()}


def _readings(g: Graph, rate_hz: float) -> tuple[Value, int]:
    """Return the window's last two minutes at most, with one reading per second, and the number of readings."""
    pool = samples_per_second(rate_hz)
    pool = pool if g.window >= TAIL_SECONDS * pool else 1
    length = min(g.window // pool, WINDOW_SECONDS)
    x = g.columns(g.samples, g.window - length * pool, g.window)
    return (x if pool == 1 else g.op.ReduceMean(g.reshape(x, length, pool), [2], keepdims=0)), length


def _onset(g: Graph, x: Value) -> Value:
    """Return how later stretches differ from earlier ones, both in watts and in units of the noise."""
    op = g.op
    first_minute, reference, quarter = _quantiles(g, x, 0, 60, QUANTILES, (0.5,), (0.25,))
    (earlier,), (last_minute,), (tail,) = (_quantiles(g, x, *each, QUANTILES) for each in ((0, 90), (60, 60), (90, 30)))
    blocks = _sorted(g, g.reshape(x, 8, 15), 15)
    block_lows, block_medians = (g.reshape(g.columns(blocks, rank, rank + 1, axis=2), 8) for rank in (3, 7))
    pairs = [(block_medians, reference), (block_lows, quarter), (tail, first_minute), (last_minute, first_minute)]
    pairs += [(tail, earlier), (tail, reference), (first_minute, reference)]
    steps = op.Concat(*(op.Sub(*pair) for pair in pairs), axis=1)
    # Differences are taken two readings apart, since some plugs repeat each value once.
    jumps = op.Abs(op.Sub(g.columns(x, 2, 120), g.columns(x, 0, 118)))

    def noise_of(values: Value, start: int, stop: int) -> Value:
        return op.Add(op.ReduceMean(g.columns(values, start, stop), [1]), NOISE_FLOOR)

    noise = noise_of(_sorted(g, jumps, 118), 0, 94)  # The largest fifth are spikes and steps.
    noise_change = op.Div(noise_of(jumps, 88, 118), noise_of(jumps, 0, 60))
    return op.Concat(steps, op.Div(steps, noise), noise, reference, noise_change, axis=1)


def _quantiles(g: Graph, x: Value, start: int, count: int, *groups: tuple[float, ...]) -> list[Value]:
    """Return each group of quantiles [batch, n] of `count` readings from `start` on."""
    ordered = _sorted(g, g.columns(x, start, start + count), count)
    ranks = (np.round(np.multiply(group, count - 1)) for group in groups)
    return [g.op.Gather(ordered, g.constant(each, np.int32), axis=1) for each in ranks]


def _sorted(g: Graph, x: Value, length: int) -> Value:
    return g.op.TopK(x, [length], largest=0, _outputs=2)[0]
