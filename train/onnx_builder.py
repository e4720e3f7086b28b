"""Builds ONNX graphs, and runs them as functions of arrays."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from itertools import count

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx_ir.passes import common as passes

from runtime import Predict
from runtime.engines.onnxruntime_cpu import open_session
from train.tree_ensemble import Trees, as_ensemble

Value = ir.Value
Rewrite = Callable[[ir.Node], Value]
OPSETS = {"": 18, "ai.onnx.ml": 5, "com.microsoft": 1}
IR_VERSION = 10  # This is the newest that ONNX Runtime 1.23 reads.


class Graph:
    """A graph under construction. Its input is `samples` [batch, window], and `op` adds standard operators."""

    max_top_k = 2048  # TopK is slow on longer rows, because it mispredicts its branches.
    median_search = (2, 14)  # The branches per step and the steps of the search that replaces it.

    def __init__(self, window: int) -> None:
        self.window = window
        self._graph = ir.Graph([], [], nodes=[], opset_imports=dict(OPSETS), name="powerrt")
        self._builder = onnxscript.GraphBuilder(self._graph)
        self._inlined = count()
        self.op = self._builder.op
        self.ml = self._builder.opset("ai.onnx.ml", OPSETS["ai.onnx.ml"])
        self.ort = self._builder.opset("com.microsoft", OPSETS["com.microsoft"])
        self.samples = self._builder.input("samples", ir.DataType.FLOAT, ["batch", window if window > 0 else "width"])

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.float32) -> Value:
        """Add a constant."""
        tensor = ir.tensor(np.array(array, dtype, order="C"))
        return self._builder.initializer(tensor, f"c{len(self._graph.initializers)}")

    def table(self, array: NDArray, name: str) -> Value:
        """Add a large constant, which an export may store in fewer bits and lists in the card as `name`."""
        return self.constant(array)

    def reshape(self, x: Value, *shape: int) -> Value:
        """Reshape `x` to [batch, *shape]."""
        return self.op.Reshape(x, [-1, *shape])

    def columns(self, x: Value, start: int, stop: int, axis: int = 1) -> Value:
        """Slice `x` along one axis."""
        return self.op.Slice(x, [start], [stop], [axis])

    def largest(self, x: Value, length: int) -> Value:
        """Return the maximum [batch, 1] of each row of `x` [batch, length]."""
        return self.op.ReduceMax(x, [1])

    def smallest(self, x: Value, length: int) -> Value:
        """Return the minimum [batch, 1] of each row of `x` [batch, length]."""
        return self.op.ReduceMin(x, [1])

    def sum_trees(self, features: Value, trees: Trees) -> Value:
        """Return the sum [batch, classes] of the scores of the leaves that each window reaches."""
        self._graph.opset_imports["ai.onnx.ml"] = OPSETS["ai.onnx.ml"]  # An inlined graph may have lowered it.
        return as_ensemble(self, features, trees)

    def inline(self, model: onnx.ModelProto, x: Value, rewrites: Mapping[str, Rewrite] = {}) -> Value:
        """Add another exporter's graph on the input `x`, and return its first output.

        `rewrites` has, by operator, a function that adds other nodes for a node's last output.
        """
        inner, versions = ir.from_proto(deepcopy(model)).graph, self._graph.opset_imports
        result, nodes, weights = inner.outputs[0], list(inner), list(inner.initializers.values())
        versions.update(inner.opset_imports | {"": max(versions[""], inner.opset_imports.get("", 0))})
        inner.outputs.clear()
        inner.inputs[0].replace_all_uses_with(x)
        inner.initializers.clear()
        inner.remove(nodes)
        for value in (*weights, *(each for node in nodes for each in node.outputs if each.name)):
            value.name = f"i{next(self._inlined)}"
            value.shape = value.shape if value.const_value is not None else None  # It may hold a fixed batch size.
        for value in weights:
            self._graph.register_initializer(value)
        for node in nodes:
            self._graph.append(node)
            if node.op_type in rewrites:
                node.outputs[-1].replace_all_uses_with(rewritten := rewrites[node.op_type](node))
                result = rewritten if result is node.outputs[-1] else result
        return result

    def finish(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """Return the model that computes these float32 `outputs`, without the nodes that they do not need."""
        for name, value in outputs.items():
            output = self.op.Identity(value)  # One value may serve under two names.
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
    """Return, as a function of arrays, the graph that `compute` builds on an input [batch, width]. -1 is any width."""
    g = Graph(width)
    return as_function(g.finish({"output": compute(g)}))


def as_function(model: onnx.ModelProto, output: str = "output") -> Predict:
    """Return one output of `model` as a function of its input."""
    session, name = open_session(model.SerializeToString()), model.graph.input[0].name
    return lambda rows: session.run([output], {name: rows})[0]
