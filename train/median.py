"""The median of each window as a graph, in the form that suits a CPU and in the one that suits a GPU."""

import numpy as np

from train.graph import Graph, Value

BASE, DIGITS = 16, 6  # 24 bits, as many as a float32 has
LARGEST = float(np.finfo(np.float32).max)


def median_by_selection(g: Graph, x: Value) -> Value:
    upper_half, _ = g.op.TopK(x, [g.window // 2 + 1], sorted=0, _outputs=2)
    middle, _ = g.op.TopK(upper_half, [2 - g.window % 2], largest=0, _outputs=2)
    return g.op.ReduceMean(middle, [1])


def median_by_counting(g: Graph, x: Value, raised: Value, span: Value) -> Value:
    """Finds where the median lies in the window's span, a digit at a time. `raised` is x less its minimum.

    On a GPU, TopK sorts the windows one after another, and TensorRT's stops at 3840 values.
    """
    op, half = g.op, g.window // 2

    def more_than(least: int, mask: Value) -> Value:
        """1 where more than `least` are true, and otherwise 0."""
        count = op.ReduceSum(op.Cast(mask, to=1), [-1], keepdims=0)
        return op.HardSigmoid(count, alpha=1.0, beta=-float(least))

    def least_of(mask: Value) -> Value:
        return op.ReduceMin(op.Where(g.reshape(mask, g.window), x, LARGEST), [1])

    place = g.reshape(op.Div(raised, op.Max(span, 1e-30)), 1, g.window)
    for step in BASE ** -np.arange(1.0, DIGITS + 1):
        passed = more_than(half, op.GreaterOrEqual(place, g.constant(step * np.arange(1, BASE)[:, None])))
        place = op.Sub(place, g.reshape(op.MatMul(passed, g.constant(np.full((BASE - 1, 1), step))), 1, 1))
    lower = least_of(op.GreaterOrEqual(place, 0.0))
    if g.window % 2:
        return lower
    above = op.Greater(g.reshape(x, 1, g.window), g.reshape(lower, 1, 1))
    upper = op.Where(op.Greater(more_than(half - 1, above), 0.0), least_of(above), lower)  # or else the middles tie
    return op.Mul(op.Add(lower, upper), 0.5)
