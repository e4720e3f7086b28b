"""An ONNX graph under construction, from raw windows onwards."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx_ir.passes import common as passes

from runtime.engines.cpu import open_session
from runtime.profiling.timing import Predict

Value = ir.Value
OPSETS = {"": 18, "ai.onnx.ml": 5, "com.microsoft": 1}
IR_VERSION = 10  # the newest that ONNX Runtime 1.23 reads


class Graph:
    def __init__(self, window: int, on_gpu: bool = False) -> None:
        self.window, self.on_gpu = window, on_gpu
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(OPSETS), name="powerrt")
        self._builder = onnxscript.GraphBuilder(self._graph)
        self.op = self._builder.op
        self.ml = self._builder.opset("ai.onnx.ml", OPSETS["ai.onnx.ml"])
        self.ort = self._builder.opset("com.microsoft", OPSETS["com.microsoft"])
        self.samples = self._builder.input("samples", ir.DataType.FLOAT, ["batch", window])

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.float32) -> Value:
        tensor = ir.tensor(np.array(array, dtype, order="C"))
        return self._builder.initializer(tensor, f"c{len(self._graph.initializers)}")

    def table(self, array: NDArray, name: str) -> Value:
        """A large constant, which an export may store in fewer bits."""
        return self.constant(array)

    def reshape(self, x: Value, *shape: int) -> Value:
        """The batch axis stays, and `shape` follows it."""
        return self.op.Reshape(x, [-1, *shape])

    def columns(self, x: Value, start: int, stop: int, axis: int = 1) -> Value:
        return self.op.Slice(x, [start], [stop], [axis])

    def largest(self, x: Value, length: int) -> Value:
        """Of each row, [batch, 1]. On CUDA, ReduceMax takes fifty times as long as two poolings."""
        if not self.on_gpu:
            return self.op.ReduceMax(x, [1])
        size = math.isqrt(length - 1) + 1
        pooled = self.op.MaxPool(
            self.reshape(x, 1, length), kernel_shape=[size], strides=[size], pads=[0, -length % size]
        )
        return self.reshape(self.op.MaxPool(pooled, kernel_shape=[math.ceil(length / size)]), 1)

    def smallest(self, x: Value, length: int) -> Value:
        return self.op.Neg(self.largest(self.op.Neg(x), length)) if self.on_gpu else self.op.ReduceMin(x, [1])

    def finish(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """The model that computes these float32 `outputs`, and nothing else."""
        for name, value in outputs.items():
            output = self.op.Identity(value)  # a value may serve under two names
            output.dtype = ir.DataType.FLOAT
            output.shape = value.shape
            self._builder.add_output(output, name)
        model = ir.Model(self._graph, ir_version=IR_VERSION, producer_name="powerrt")
        ir.passes.Sequential(
            passes.RemoveUnusedNodesPass(),
            passes.IdentityEliminationPass(),
            passes.DeduplicateInitializersPass(),
            passes.RemoveUnusedOpsetsPass(),
            passes.ClearMetadataAndDocStringPass(),
        )(model)
        proto = ir.to_proto(model)
        del proto.graph.value_info[:]
        for node in proto.graph.node:
            node.ClearField("name")
        return proto


def graph_function(width: int, compute: Callable[[Graph], Value]) -> Predict:
    """What `compute` makes of an input of `width` columns, as a function of arrays."""
    g = Graph(width)
    return as_function(g.finish({"output": compute(g)}))


def as_function(model: onnx.ModelProto, output: str = "output") -> Predict:
    session, name = open_session(model.SerializeToString()), model.graph.input[0].name
    return lambda rows: session.run([output], {name: rows})[0]
