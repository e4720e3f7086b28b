"""Adds a graph from another exporter, such as a user's module or estimator, in a target's arithmetic."""

from collections import Counter
from copy import deepcopy

import onnx
import onnx_ir as ir

from export.quantization.stock import QUANTIZED, prepared, to_float16, to_int8
from export.to_onnx.layers.base import Layers
from export.to_onnx.layers.gpu import GpuLayers
from export.to_onnx.trees import tree_probabilities
from firmware_bridge import Floats, UserError
from runtime import Predict
from train.models.estimator import attributes_of
from train.models.trees import read_trees
from train.onnx_builder import Value

CLASSIFIER = "TreeEnsembleClassifier"
IN_INTEGERS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "ConvInteger", "DynamicQuantizeLSTM")


def add_foreign(g: Layers, x: Value, model: onnx.ModelProto, inputs: Floats, to_probabilities: Predict) -> Value:
    """Add `model` on `x`, and return its scores. INT8 is calibrated on `inputs`, which are examples of `x`."""
    model = deepcopy(model)
    del model.graph.output[:-1]  # An estimator's label comes before its probabilities.
    is_lowered = set(_precisions(model).values()) - {"float32"}
    if g.precision == "float32" or is_lowered:
        model = model if is_lowered else prepared(model)
    elif g.precision == "int8":
        model = to_int8(model, inputs, to_probabilities, isinstance(g, GpuLayers))
    else:
        model = to_float16(model)
    g.precisions |= _precisions(model)
    return g.inline(model, x, {CLASSIFIER: lambda node: _trees(g, node)})


def _trees(g: Layers, node: ir.Node) -> Value:
    """Write skl2onnx's trees as powerrt's own, which every target and engine takes."""
    attributes = attributes_of(ir.to_proto(node))
    if not set(attributes["nodes_modes"]) <= {b"LEAF", b"BRANCH_LEQ"}:
        raise UserError("the model's trees have splits other than 'at most'; use scikit-learn's, without categories")
    assert node.inputs[0]
    return tree_probabilities(g, node.inputs[0], read_trees(attributes))


def _precisions(model: onnx.ModelProto) -> dict[str, str]:
    """Name the layers that have weights by their operator and number, each with the precision that it runs in."""
    types = {each.name: each.data_type for each in model.graph.initializer}
    dequantized = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    found, counts = {}, Counter[str]()
    for node in model.graph.node:
        if node.op_type in (*QUANTIZED, *IN_INTEGERS, "LSTM", "GRU"):
            counts[kind := node.op_type.removeprefix("QLinear").removeprefix("Q")] += 1
            is_integer = node.op_type in IN_INTEGERS or node.input[1] in dequantized
            is_half = types.get(node.input[1]) == onnx.TensorProto.FLOAT16
            found[f"{kind} {counts[kind]}"] = "int8" if is_integer else "float16" if is_half else "float32"
    return found
