"""Float16 graphs, computed in float32. These kernels wait for memory and for each other, not for their arithmetic."""

import numpy as np
import onnx
from llvmlite import ir

from runtime.engines.native.codegen.function import current
from runtime.engines.native.codegen.tensor import Tensor, View, apply, constant
from runtime.engines.native.codegen.vector import Vector, vector_of

ROUND = "RoundToFloat16"


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn float16 constants into float32, and casts to float16 into the operator `ROUND`."""
    in_nodes = (each.t for node in model.graph.node for each in node.attribute)
    for tensor in (*model.graph.initializer, *in_nodes):
        if tensor.data_type == onnx.TensorProto.FLOAT16 and tensor.data_location != onnx.TensorProto.EXTERNAL:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for node in model.graph.node:
        if node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == onnx.TensorProto.FLOAT16:
            node.op_type = ROUND
            node.ClearField("attribute")
    return model


def round_to_half(x: Tensor) -> Tensor:
    """Lose the digits that the cast would, since the file's answers and threshold were measured without them."""
    if isinstance(x, View) and x.buffer.constant:
        return constant(x.value.astype(np.float16), np.float32)

    def rounded(value: Vector) -> Vector:
        builder = current().builder
        return Vector(builder.fpext(builder.fptrunc(value.value, vector_of(ir.HalfType())), value.value.type))

    return apply(rounded, x)
