"""Lowers the precision of another exporter's graph, with ONNX Runtime's own tools."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from firmware_bridge import Floats, UserError
from firmware_bridge.text import first_line
from runtime import Predict
from runtime.engines.onnxruntime_cpu import open_session, ort, session_options
from train.onnx_builder import as_function
from train.progress import quietly

QUANTIZED = ("Conv", "MatMul", "Gemm")
CLOSE_ENOUGH = 0.003  # The mean change of a probability at which no further layer is left in float32.
CHUNK = 16


def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants and batch norms, since the quantizer skips a weight that is still computed by a node."""
    with TemporaryDirectory() as scratch:
        options = session_options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{scratch}/folded.onnx"
        open_session(model.SerializeToString(), options)
        folded = onnx.load(options.optimized_model_filepath)
    biases = {name for node in folded.graph.node if node.op_type == "Gemm" for name in node.input[2:]}
    for weights in folded.graph.initializer:
        if weights.name in biases and weights.dims[:-1] == [1]:  # The quantizer fails on a bias of shape [1, n].
            del weights.dims[0]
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
        try:
            quantization.quantize_static(source, result, Reader(), per_channel=True, reduce_range=True, **settings)
        except Exception as error:  # Its errors share no narrower base.
            raise UserError(
                f"ONNX Runtime's quantizer fails on this model ({first_line(error)}); leave --int8 out"
            ) from None
        return onnx.load(result)


def to_int8(model: onnx.ModelProto, inputs: Floats, to_probabilities: Predict, for_gpu: bool) -> onnx.ModelProto:
    """Quantize the layers that have weights. The most sensitive stay in float32, until the answers are close enough.

    A layer on raw samples or on unscaled features is the usual one to stay.
    """
    from onnxruntime.quantization import QuantFormat, QuantType

    model = prepared(model)
    nodes, weights = model.graph.node, {each.name for each in model.graph.initializer}
    layers = [node.name for node in nodes if node.op_type in QUANTIZED and node.input[1] in weights]
    # A ReLU after a quantized layer becomes the bottom of its range, which doubles its resolution.
    settings = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
    if for_gpu:  # TensorRT takes only symmetric pairs of quantize and dequantize nodes.
        settings = {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}}
    relus = {node.input[0]: node.name for node in nodes if node.op_type == "Relu" and not for_gpu}

    def answers(graph: onnx.ModelProto) -> Floats:
        return to_probabilities(as_function(graph, graph.graph.output[0].name)(inputs))

    def attempt(names: list[str]) -> tuple[float, onnx.ModelProto]:
        names = names + [relus[node.output[0]] for node in nodes if node.name in names and node.output[0] in relus]
        kinds = [*QUANTIZED, "Relu"]
        graph = quantize_static(model, inputs, op_types_to_quantize=kinds, nodes_to_quantize=names, **settings)
        return float(np.abs(answers(graph) - expected).mean()), graph

    expected = answers(model)
    for count in range(len(layers), 0, -1):
        error, graph = attempt(layers[:count])
        if error <= CLOSE_ENOUGH:
            return graph
        if count == len(layers):
            layers.sort(key=lambda name: attempt([name])[0])
    return model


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
