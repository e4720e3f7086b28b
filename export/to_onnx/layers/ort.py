"""Layers that use ONNX Runtime's own operators, which are faster on a CPU than the standard ones."""

import math

import numpy as np
from numpy.typing import NDArray

from export.quantization.ranges import quantize_weights
from export.to_onnx.folding import Lstm, pin_ranges
from export.to_onnx.layers.base import Layers
from export.to_onnx.layers.integer import IntegerLayers
from train.models.networks.shapes import HEAD_WIDTH
from train.onnx_builder import Value

FILTER_BLOCK = 16  # The fastest integer convolution takes filters in multiples of this.


class OrtLayers(Layers):
    """What both precisions share."""

    _normalised: Value | None = None

    def normalise(self, x: Value, epsilon: float) -> Value:
        self._normalised = super().normalise(x, epsilon)
        return self._normalised

    def attend(self, query: Value, key: Value, value: Value, steps: int, width: int) -> Value:
        return self.ort.MultiHeadAttention(query, key, value, num_heads=width // HEAD_WIDTH, scale=1.0)

    def outputs(self, probabilities: Value, classes: int) -> dict[str, Value]:
        """Add a network's normalised window. A bad sample shows there, which spares the runtime a pass."""
        return {"probabilities": probabilities} | ({"normalised": self._normalised} if self._normalised else {})


class OrtFloatLayers(OrtLayers):
    """Float32."""

    def normalise(self, x: Value, epsilon: float) -> Value:
        """Subtract the mean twice. A float32 mean of a high level is a little off, and an LSTM adds that up."""
        return super().normalise(self.op.Sub(x, self.op.ReduceMean(x, [2])), epsilon)


class OrtIntegerLayers(OrtLayers, IntegerLayers):
    """Convolutions, dense layers and LSTMs in INT8."""

    def table(self, array: NDArray, name: str) -> Value:
        """Store the table in 16 bits. It is widened once, on loading."""
        self.precisions[name] = "float32, stored as int16"
        scale = (np.abs(array).max() or 1) / 32767
        return self.op.Mul(self.op.Cast(self.constant(np.round(array / scale), np.int16), to=1), self.constant(scale))

    def convolve(self, x: Value, kernel: NDArray, bias: NDArray, pad: int, pool: int) -> tuple[Value, int]:
        # A pruned convolution would leave most vector lanes empty, so those compute neighbouring steps.
        steps = 1 if pad else math.gcd(max(FILTER_BLOCK // len(kernel), 1), pool)
        channels = len(kernel) + -len(kernel) % (FILTER_BLOCK // steps)
        inputs = self._convolution_inputs(self._input("convolution", x), kernel, bias, steps, channels - len(kernel))
        y = self.ort.QLinearConv(*inputs, pads=[pad, pad], strides=[steps], channels_last=1)
        y = self.op.Reshape(y, [0, -1, channels]) if steps > 1 else y
        y = self.ort.NhwcMaxPool(y, kernel_shape=[pool], strides=[pool])
        return self.op.DequantizeLinear(y, *self._scaling("pooled")), channels

    def _product(self, name: str, x: Value, matrix: NDArray, bias: NDArray) -> Value:
        (scale, zero), (integers, scales) = self._scaling(name), quantize_weights(matrix, 1)
        fused = self.constant(bias) if bias.ndim == 1 else None  # The operator cannot add a bias per step.
        stored = self.constant(integers, np.int8)
        y = self.ort.MatMulIntegerToFloat(x, stored, scale, self.constant(scales), zero, None, fused)
        return y if fused else self.op.Add(y, self.table(bias, "positions"))

    def _lstm(self, x: Value, gates: Lstm) -> tuple[list[Value], int]:
        self.precisions["lstm"], gates = "int8", pin_ranges(gates)
        matrices, bias = gates.as_onnx()
        bias_value, limits = self.constant(bias), [self.constant(limit) for limit in self.ranges["lstm"]]
        x = self.op.Clip(x, *limits)
        for limit in limits:
            x = self.op.Pad(x, [0, 0, 0, 0, 0, 1], limit)
        quantized = [quantize_weights(matrix, None) for matrix in matrices]  # Scales per channel slow every step.
        inputs = [x, *(self.constant(matrix, np.int8) for matrix, _ in quantized), bias_value, None, None, None, None]
        inputs += [each for _, scale in quantized for each in (self.constant(scale), self.constant([0], np.int8))]
        return self.ort.DynamicQuantizeLSTM(*inputs, hidden_size=gates.hidden, _outputs=2), gates.hidden
