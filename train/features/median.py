"""Computes the median of each window, as a graph."""

import numpy as np

from train.onnx_builder import Graph, Value

UNIT = 2.0**-64  # Clipping to this gives a sign that sums exactly, at a fifth of the cost of Sign.


def median(g: Graph, mean: Value, deviation: Value, z: Value) -> Value:
    """Return the median [batch, 1] of each window, given its mean, its deviation and its standardised samples `z`."""
    if g.window <= g.max_top_k:
        upper_half, _ = g.op.TopK(g.samples, [g.window // 2 + 1], _outputs=2)
        return g.op.ReduceMean(g.columns(upper_half, (g.window - 1) // 2, g.window), [1])
    return _nearest_middle(g, g.op.Add(mean, g.op.Mul(deviation, _balance_point(g, z, *g.median_search))))


def _balance_point(g: Graph, z: Value, base: int, digits: int) -> Value:
    """Search for the point with as many samples above as below, to base ** -digits. It is within 1 of the mean."""
    op, point = g.op, g.constant([[0]])

    def balance(differences: Value) -> Value:
        return op.Sign(op.ReduceSum(op.Clip(differences, -UNIT, UNIT), [-1], keepdims=int(base == 2)))

    for step in base ** -np.arange(1.0, digits + 1):
        if base == 2:
            direction = balance(op.Sub(z, point))
        else:
            pivots = op.Add(g.reshape(point, 1, 1), g.constant(step * np.arange(2 - base, base, 2)[:, None]))
            direction = balance(op.Sub(g.reshape(z, 1, g.window), pivots))
        point = op.Gemm(direction, g.constant(np.ones((base - 1, 1))), point, alpha=float(step))
    return point


def _nearest_middle(g: Graph, near: Value) -> Value:
    """Return the sample just above `near`, or just below, or their mean: whichever the count says is the middle."""
    op = g.op
    closeness = op.Reciprocal(op.Sub(g.samples, near))
    above, below = (op.Reciprocal(extreme(closeness, g.window)) for extreme in (g.largest, g.smallest))
    count = op.ReduceSum(op.Cast(op.GreaterOrEqual(g.samples, near), to=1), [1])
    share = op.HardSigmoid(count, alpha=1.0, beta=0.5 - g.window / 2)
    return op.Add(near, op.Add(op.Mul(above, share), op.Mul(below, op.Sub(1.0, share))))
