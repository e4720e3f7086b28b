"""Reads an ONNX file from any exporter, and gives it the input and the output that powerrt expects."""

import math
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, numpy_helper

from firmware_bridge import Floats, UserError
from firmware_bridge.text import first_line
from runtime.card import METADATA_KEY
from train.onnx_builder import OPSETS, Graph, as_function

MAX_OPSET = 22  # A newer one would not open in ONNX Runtime 1.23.


def read_onnx(path: Path) -> tuple[onnx.ModelProto, list[str] | None]:
    """Return the graph with its scores as its only output, and the names of its classes if its nodes hold them."""
    if not path.is_file():
        raise UserError(f"there is no file {path}; give --model the path of an ONNX file")
    try:
        onnx.checker.check_model(model := onnx.load(path, format="protobuf"))
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        version = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), OPSETS[""])
        if not OPSETS[""] <= version <= MAX_OPSET:
            model = onnx.version_converter.convert_version(model, min(max(version, OPSETS[""]), MAX_OPSET))
    except Exception as error:  # The errors of protobuf and onnx share no narrower base.
        raise UserError(f"{path} cannot be read as ONNX ({first_line(error)}); export it again, at opset 18") from None
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise UserError(
            f"{path} is already a powerrt model; run it as it is, or score it with: python -m train evaluate"
        )
    graph, weights = model.graph, {each.name for each in model.graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    # skl2onnx wraps its probabilities in dictionaries, unless it is told not to.
    scores = [node.input[0] for node in graph.node if node.op_type == "ZipMap"]
    scores += [each.name for each in graph.output if each.type.tensor_type.elem_type == TensorProto.FLOAT]
    scores = [name for name in scores if name in ("probabilities", "logits")][:1] or scores
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type != TensorProto.FLOAT or len(scores) != 1:
        raise UserError(
            f"{path} maps {_listed(inputs)} to {_listed(graph.output)}; "
            "it must map one float32 input [batch, window] to one float32 output [batch, classes]"
        )
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(inputs)
    graph.output.append(onnx.helper.make_tensor_value_info(scores[0], TensorProto.FLOAT, None))
    names = (each.strings for node in graph.node for each in node.attribute if each.name == "classlabels_strings")
    return model, next(([name.decode() for name in each] for each in names), None)


def window_of(model: onnx.ModelProto, path: Path) -> int | None:
    """Return the samples that the graph takes, or None if it takes any number."""
    lengths = _input_shape(model)[1:]
    if not lengths or sum(length != 1 for length in lengths) != 1:
        raise UserError(
            f"{path} takes {_listed(model.graph.input)}; it must take raw windows [batch, window], with no other axis "
            "longer than 1, so put any features or framing into the graph"
        )
    return math.prod(lengths) or None


def for_any_batch(model: onnx.ModelProto, path: object, windows: Floats, remedy: str) -> onnx.ModelProto:
    """Return the graph from [batch, window] to [batch, scores], if `windows` score the same alone and together."""
    fixed, *lengths = _input_shape(model)
    lengths = [length or windows.shape[1] for length in lengths]

    def wrapped(inner: onnx.ModelProto, is_flat: bool = False) -> onnx.ModelProto:
        g = Graph(windows.shape[1])
        scores = g.inline(inner, g.reshape(g.samples, *lengths) if lengths[1:] else g.samples)
        return g.finish({"output": g.reshape(scores, 1) if is_flat else scores})

    try:
        alone = as_function(wrapped(model))
        expected = np.concatenate([alone(window[None].repeat(fixed or 1, axis=0))[:1] for window in windows])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = first_line(error)
        raise UserError(
            f"ONNX Runtime cannot run {path} on {windows.shape[1]} samples ({cause}); correct that"
        ) from None
    if is_flat := expected.ndim == 1:  # It gives one number per window.
        expected = expected[:, None]
    if expected.ndim != 2 or len(expected) != len(windows):
        raise UserError(f"{path} gives {[1, *expected.shape[1:]]} for one window; it must give [batch, classes]")
    candidate = wrapped(_without_fixed_batch(model, fixed) if fixed else model, is_flat)
    with suppress(Exception):
        together = as_function(candidate)
        answers = together(windows), together(windows[:1])
        if all(np.allclose(each, expected[: len(each)], rtol=0.01, atol=0.01) for each in answers):
            return candidate
    raise UserError(f"{path} does not score a window the same in every batch; {remedy}")


def _without_fixed_batch(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Free the batch size that an exporter has written into reshapes, as it does when given no dynamic axis."""
    model = deepcopy(model)
    constants = {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    constants |= {each.name: each for each in model.graph.initializer}
    for number, node in enumerate(model.graph.node):
        if node.op_type == "Reshape" and node.input[0] not in constants and node.input[1] in constants:
            first, *rest = numpy_helper.to_array(constants[node.input[1]]).tolist() or [0]
            if first == batch:
                node.input[1] = f"any batch {number}"
                node.ClearField("attribute")  # With `allowzero` gone, 0 copies the input's length.
                shape = np.array([0 if -1 in rest else -1, *rest], np.int64)
                model.graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
    return model


def _input_shape(model: onnx.ModelProto) -> list[int]:
    """An axis of any length is 0."""
    return [max(axis.dim_value, 0) for axis in model.graph.input[0].type.tensor_type.shape.dim]


def _listed(values: Iterable[onnx.ValueInfoProto]) -> str:
    def describe(tensor: onnx.TypeProto.Tensor) -> str:
        shape = ", ".join(str(axis.dim_value or "n") for axis in tensor.shape.dim)
        return f"{TensorProto.DataType.Name(tensor.elem_type).lower()} [{shape}]"

    return " and ".join(describe(each.type.tensor_type) for each in values) or "nothing"
