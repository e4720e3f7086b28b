"""An ONNX graph, node by node, as the code for a fixed number of windows."""

import inspect
import math
from collections import Counter
from collections.abc import Callable

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from runtime.engines import choose_output
from runtime.engines.native.codegen.function import current
from runtime.engines.native.codegen.tensor import MAX_ELEMENTS, Tensor, View, constant
from runtime.engines.native.errors import UnsupportedGraph, require, support
from runtime.engines.native.operators import OPERATORS, Operator, recurrent
from runtime.engines.native.program import GROUP

MIN_OPSET = 13  # Softmax and others meant something else before
FOLDED = {  # These are computed while compiling if their inputs are weights or shapes.
    *("Add", "Cast", "Concat", "Constant", "ConstantOfShape", "DequantizeLinear", "Div", "Equal", "Gather", "Mod"),
    *("Max", "Min", "Mul", "Neg", "Pad", "ReduceProd", "Reshape", "Slice", "Sqrt", "Sub", "Transpose", "Where"),
}

Observer = Callable[[onnx.NodeProto, Tensor], None]


def group_sizes(model: onnx.ModelProto) -> tuple[int, ...]:
    """List how many windows are worth taking together, largest first.

    One window at a time stays in the nearest cache. But a recurrent layer reads all its weights at every step, and
    windows that go together share that reading. Each window gets the same arithmetic either way.
    """
    is_recurrent = any(_name(node) in recurrent.OPERATORS for node in model.graph.node)
    return (GROUP, 1) if is_recurrent and not _input(model.graph).type.tensor_type.shape.dim[0].dim_value else (1,)


def lower(
    model: onnx.ModelProto,
    samples: Tensor,
    after_node: Observer = lambda *_: None,
    operators: dict[str, Operator] = OPERATORS,
) -> Tensor:
    """Write the code that computes the graph's answers from `samples` [n, window], and return them."""
    graph, opsets = model.graph, {each.domain: each.version for each in model.opset_import}
    support(opsets.get("", MIN_OPSET) >= MIN_OPSET, f"operator sets before {MIN_OPSET}")
    values: dict[str, Tensor] = {each.name: constant(_array(each)) for each in graph.initializer}
    lengths = [axis.dim_value or samples.shape[1] for axis in _input(graph).type.tensor_type.shape.dim[1:]]
    require(math.prod(lengths) == samples.shape[1], "its input does not have the shape that its card gives")
    values[_input(graph).name] = samples.reshape(-1, *lengths)
    output = choose_output(o.name for o in graph.output if o.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)
    nodes, readers = _needed(graph, output)
    for node in nodes:
        current().memory.step += 1
        inputs = [values[name] if name else None for name in node.input]
        results = dict(zip(node.output, _run(node, inputs, opsets, operators, readers), strict=False))
        for name in filter(readers.__contains__, node.output):
            if not (result := results.get(name)):
                raise UnsupportedGraph(f"this output of {_name(node)!r}")
            require(result.size or _is_constant(result), "a tensor is empty")
            # An expression is fused into its reader. With several readers, it is quicker to compute it once.
            values[name] = result.stored() if readers[name] > 1 and not _saves_memory(result, samples) else result
            after_node(node, values[name])
    current().memory.step += 1
    return values[output]


def _saves_memory(x: Tensor, samples: Tensor) -> bool:
    """A microcontroller has no room for a second window, so it repeats a little arithmetic on the samples instead."""
    others = [view for view in x.views if view.buffer is not samples.views[0].buffer]
    is_simple = len(x.views) - 1 == len(others) <= 2 and not any(view.buffer.array.size > 1 for view in others)
    return is_simple and current().processor.is_microcontroller


def _input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    weights = {each.name for each in graph.initializer}  # Old exporters list them as inputs too.
    (samples,) = (each for each in graph.input if each.name not in weights)
    return samples


def _needed(graph: onnx.GraphProto, output: str) -> tuple[list[onnx.NodeProto], Counter[str]]:
    """The nodes that `output` depends on, and how many of them read each value."""
    nodes, readers = [], Counter([output])
    for node in reversed(graph.node):
        if any(name in readers for name in node.output):
            nodes.append(node)
            readers.update(set(node.input) - {""})
            if node.op_type == "GatherElements":  # It computes only the few values that it looks up.
                readers[node.input[0]] -= 1
    return nodes[::-1], readers


def _run(
    node: onnx.NodeProto,
    inputs: list[Tensor | None],
    opsets: dict[str, int],
    operators: dict[str, Operator],
    readers: Counter[str],
) -> tuple[Tensor | None, ...]:
    name, attributes = _name(node), {each.name: _attribute(each) for each in node.attribute}
    if name in FOLDED and all(_is_constant(each) for each in inputs if each):
        return _fold(node, {key: each.value for key, each in zip(node.input, inputs, strict=True) if each}, opsets)
    support(name in operators, f"the operator {name!r}")
    if name == "LSTM":  # Keeping every step's state takes memory, so it is done only if something reads that.
        attributes["keeps_steps"] = node.output[0] in readers
    try:
        inspect.signature(operators[name]).bind(*inputs, **attributes)
    except TypeError:
        raise UnsupportedGraph(f"this form of {name!r}") from None
    results = operators[name](*inputs, **attributes)
    return results if isinstance(results, tuple) else (results,)


def _fold(node: onnx.NodeProto, inputs: dict[str, NDArray], opsets: dict[str, int]) -> tuple[Tensor]:
    """Compute a node whose inputs are all constant, once its result is known to be of a sensible size."""
    tensors = {name: onnx.numpy_helper.from_array(array) for name, array in inputs.items()}
    types = {name: onnx.helper.make_tensor_type_proto(each.data_type, each.dims) for name, each in tensors.items()}
    schema = onnx.defs.get_schema(node.op_type, opsets[""])
    (result,) = onnx.shape_inference.infer_node_outputs(schema, node, types, tensors).values()
    support(math.prod(axis.dim_value for axis in result.tensor_type.shape.dim) <= MAX_ELEMENTS, "a tensor this large")
    return (constant(*ReferenceEvaluator(node, opsets=opsets).run(None, inputs)),)


def _name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _is_constant(x: Tensor) -> bool:
    return isinstance(x, View) and x.buffer.constant


def _attribute(attribute: onnx.AttributeProto) -> object:
    value = onnx.helper.get_attribute_value(attribute)
    return _array(value) if isinstance(value, onnx.TensorProto) else value


def _array(tensor: onnx.TensorProto) -> NDArray[np.generic]:
    require(tensor.data_location != onnx.TensorProto.EXTERNAL, "a tensor lies in another file")
    return onnx.numpy_helper.to_array(tensor)
