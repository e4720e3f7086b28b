"""Layers for a GPU, in standard operators: float32, float16, and INT8 as Q/DQ pairs."""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from export.quantization.ranges import quantize_weights
from export.to_onnx.layers.base import Layers
from export.to_onnx.trees import as_tensors
from train.onnx_builder import Value
from train.tree_ensemble import Trees


class GpuLayers(Layers):
    """Float32, avoiding the operators that are slow on CUDA or that TensorRT lacks."""

    max_top_k = 256  # A GPU sorts one window after another, and TensorRT stops at 3840 values.
    median_search = (8, 5)  # A GPU pays for each step, where a CPU pays for each comparison.

    def largest(self, x: Value, length: int) -> Value:
        """Pool twice, since on CUDA ReduceMax takes fifty times as long."""
        size, rows = math.isqrt(length - 1) + 1, self.reshape(x, 1, length)
        pooled = self.op.MaxPool(rows, kernel_shape=[size], strides=[size], pads=[0, -length % size])
        return self.reshape(self.op.MaxPool(pooled, kernel_shape=[math.ceil(length / size)]), 1)

    def smallest(self, x: Value, length: int) -> Value:
        return self.op.Neg(self.largest(self.op.Neg(x), length))

    def normalise(self, x: Value, epsilon: float) -> Value:
        return self.op.LayerNormalization(x, self.op.Expand(self.constant(1), [self.window]), epsilon=epsilon)

    def sum_trees(self, features: Value, trees: Trees) -> Value:
        return as_tensors(self, features, trees)

    def outputs(self, probabilities: Value, classes: int) -> dict[str, Value]:
        """Carry a bad sample into the answer, which spares the runtime a pass over the samples."""
        energy = self.op.ReduceSum(self.op.Mul(self.samples, self.samples), [1])
        return {"probabilities": self.op.Gemm(energy, self.constant(np.full((1, classes), 1e-37)), probabilities)}


class HalfLayers(GpuLayers):
    """Float16 between the normalisation and the head."""

    precision = float_type = "float16"

    def normalise(self, x: Value, epsilon: float) -> Value:
        return self.op.Cast(super().normalise(x, epsilon), to=ir.DataType.FLOAT16)

    def to_float32(self, x: Value) -> Value:
        return self.op.Cast(x, to=ir.DataType.FLOAT)

    def _lstm_start(self, hidden: int) -> list[Value | None]:
        """State the zeros, since TensorRT 10.3 makes omitted ones float32 and then refuses the mix of types.

        Their shape comes from the graph's input, so the CUDA engine, which fixes the batch, folds them to a constant.
        """
        one, batch = self.constant([1], np.int64), self.op.Shape(self.samples, end=1)
        zeros = self.op.Expand(self._floats(np.zeros((1, 1, hidden))), self.op.Concat(one, batch, one, axis=0))
        return [None, zeros, zeros]


class QdqLayers(GpuLayers):
    """Float layers between signed, symmetric quantize and dequantize nodes, which TensorRT fuses into INT8."""

    precision = "int8"

    def _input(self, name: str, x: Value) -> Value:
        scaling = self.constant(self.ranges[name].signed()), self.constant(0, np.int8)
        return self.op.DequantizeLinear(self.op.QuantizeLinear(super()._input(name, x), *scaling), *scaling)

    def _weights(self, weights: NDArray, channel_axis: int) -> Value:
        integers, scales = quantize_weights(weights, channel_axis)
        zeros, stored = self.constant(np.zeros(len(scales)), np.int8), self.constant(integers, np.int8)
        return self.op.DequantizeLinear(stored, self.constant(scales), zeros, axis=channel_axis)
