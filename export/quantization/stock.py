"""Lowers the precision of another exporter's graph, with ONNX Runtime's own tools."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from firmware_bridge import Floats
from runtime import Predict
from runtime.engines.onnxruntime_cpu import open_session, ort, session_options
from train.onnx_builder import as_function
from train.progress import quietly

QUANTIZED = ("Conv", "MatMul", "Gemm")
CLOSE_ENOUGH = 0.005  # The mean change of a probability at which no further layer is left in float32.
CHUNK = 16


def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants and batch norms, since the quantizer skips a weight that is still computed by a node."""
    with TemporaryDirectory() as scratch:
        options = session_options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{scratch}/folded.onnx"
        open_session(model.SerializeToString(), options)
        folded = onnx.load(options.optimized_model_filepath)
    for number, node in enumerate(folded.graph.node):
        node.name = f"{node.op_type} {number}"  # The quantizer picks nodes by name.
    return folded


def quantize_static(model: onnx.ModelProto, inputs: Floats, **settings: object) -> onnx.ModelProto:
    """Quantize a prepared graph per channel, over the ranges that it meets on `inputs` [n, width]."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter(np.split(inputs, range(CHUNK, len(inputs), CHUNK)))

        def get_next(self) -> dict[str, Floats] | None:
            return next(({model.graph.input[0].name: batch} for batch in self.batches), None)

    with TemporaryDirectory() as scratch, quietly():
        source, result = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(model, source)
        ort.set_default_logger_severity(3)
        # Without reduce_range, processors that lack VNNI give wrong answers; it costs no time.
        quantization.quantize_static(source, result, Reader(), per_channel=True, reduce_range=True, **settings)
        return onnx.load(result)


def to_int8(model: onnx.ModelProto, inputs: Floats, to_probabilities: Predict, for_gpu: bool) -> onnx.ModelProto:
    """Quantize the layers that have weights, less as few of the most sensitive as keep the answers close."""
    from onnxruntime.quantization import QuantFormat, QuantType

    model = prepared(model)
    weights = {each.name for each in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type in QUANTIZED and node.input[1] in weights]
    settings: dict[str, object] = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
    if for_gpu:  # TensorRT takes only symmetric pairs of quantize and dequantize nodes.
        settings = {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}}

    def answers(graph: onnx.ModelProto) -> Floats:
        return to_probabilities(as_function(graph, graph.graph.output[0].name)(inputs))

    def quantized(names: list[str]) -> onnx.ModelProto:
        return quantize_static(model, inputs, op_types_to_quantize=QUANTIZED, nodes_to_quantize=names, **settings)

    expected = answers(model)
    return (
        _most_layers([node.name for node in layers], quantized, lambda g: np.abs(answers(g) - expected).mean()) or model
    )


def _most_layers(
    names: list[str], quantized: Callable[[list[str]], onnx.ModelProto], error: Callable[[onnx.ModelProto], float]
) -> onnx.ModelProto | None:
    """A layer on raw samples or on unscaled features is the usual loss, so layers are tried alone if all are too many."""
    if not names or error(result := quantized(names)) <= CLOSE_ENOUGH:
        return result if names else None
    names = sorted(names, key=lambda name: error(quantized([name])))
    candidates = (quantized(names[:count]) for count in range(len(names) - 1, 0, -1))
    return next((each for each in candidates if error(each) <= CLOSE_ENOUGH), None)


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Compute the layers that have weights in float16. Raw samples and their statistics need float32's digits."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = prepared(model)
    others = {node.op_type for node in model.graph.node} - {*QUANTIZED, "Relu", "MaxPool"}
    with quietly():
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True, op_block_list=list(others)))
        converted.topological_sort()
    return converted.model
