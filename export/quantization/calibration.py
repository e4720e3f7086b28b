"""Calibration for INT8: finds the range of each layer's input by running the float network on training windows."""

from export.quantization.ranges import Range, best_range
from export.to_onnx.layers.ort import OrtFloatLayers
from export.to_onnx.networks import embedding
from runtime.engines.onnxruntime_cpu import open_session
from train.data import Windows
from train.models.networks import Network


def calibrate(network: Network, examples: Windows) -> dict[str, Range]:
    """Return the best range for the input of each layer that can be quantized, by the layer's name."""
    embedding(g := OrtFloatLayers(examples.length), network)
    session = open_session(g.finish(g.inputs).SerializeToString())
    activations = session.run(None, {"samples": examples.samples()})
    return {name: best_range(values) for name, values in zip(g.inputs, activations, strict=True)}
