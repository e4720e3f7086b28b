"""Writes a model's head as ONNX nodes."""

import numpy as np
from numpy.typing import NDArray

from export.to_onnx.folding import linear
from export.to_onnx.layers.base import Layers
from export.to_onnx.trees import tree_probabilities
from train.models.fitted import FittedModel, GraphHead
from train.models.networks import Linear
from train.models.trees import TreeHead
from train.onnx_builder import Value


def head_probabilities(g: Layers, x: Value, model: FittedModel, is_real: NDArray[np.bool_] | None) -> Value:
    """Add the head on its input `x` [batch, k]. `is_real` [k] marks the columns that are not padding, if any are."""
    head, columns = model.head, None if is_real is None else np.flatnonzero(is_real)
    if isinstance(head, TreeHead):
        trees = head.trees()
        return tree_probabilities(g, x, trees if columns is None else trees._replace(feature=columns[trees.feature]))
    if isinstance(head, Linear) and is_real is not None:
        g.precisions["classifier"], (matrix, bias) = "float32", linear(head.weights, "classify.")
        padded = np.zeros((len(is_real), len(bias)))
        padded[is_real] = matrix
        return g.op.Softmax(g.op.Gemm(x, g.constant(padded), g.constant(bias)))
    assert isinstance(head, GraphHead)
    g.precisions[head.layer_name] = "float32"
    return head.graph(g, x if columns is None else g.op.Gather(x, g.constant(columns, np.int64), axis=1), model.card)
