"""Each kind of layer as ONNX nodes, for any target and precision. Sequences are [batch, steps, features]."""

import math

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from export import folding
from export.quantization.ranges import Calibration, quantize_weights
from runtime.engines import GPU_TARGETS
from train.models.networks.shapes import HEAD_WIDTH
from train.onnx_builder import Graph, Value

FILTER_BLOCK = 16  # ONNX Runtime's quickest integer convolution wants filters in multiples of this


class Layers(Graph):
    def __init__(self, window: int, target: str, precision: str, calibration: Calibration | None = None) -> None:
        super().__init__(window, on_gpu=target in GPU_TARGETS)
        self.target, self.precision = target, precision
        self.inputs: dict[str, Value] = {}  # of each layer that INT8 quantizes, for calibration
        self.precisions: dict[str, str] = {}  # by layer, for the card
        self._ranges, self._forgotten_steps = calibration or Calibration({})
        self._normalised: Value | None = None
        self._real = np.float16 if precision == "float16" else np.float32
        self._float_name = np.dtype(self._real).name
        self._integers = precision == "int8" and not self.on_gpu  # a GPU's compiler wants Q/DQ pairs instead
        self._ort_integers = self._integers and target == "cpu"  # ONNX Runtime's own, quicker operators

    def table(self, array: NDArray, name: str) -> Value:
        """An INT8 file stores its large float tables in 16 bits. They are widened once, on loading."""
        if not self._ort_integers:
            return self.constant(array)
        self.precisions[name] = "float32, stored as int16"
        scale = (np.abs(array).max() or 1) / 32767
        return self.op.Mul(self.op.Cast(self.constant(np.round(array / scale), np.int16), to=1), self.constant(scale))

    def normalise(self, epsilon: float) -> Value:
        """The window with zero mean and unit variance, [batch, 1, window]."""
        self.precisions["normalisation"] = "float32"
        x = self.reshape(self.samples, 1, self.window)
        if (self.target, self.precision) == ("cpu", "float32"):
            # A float32 mean of a high level is a little off, and an LSTM adds that up. A second one corrects it.
            x = self.op.Sub(x, self.op.ReduceMean(x, [2]))
        if not self.on_gpu:
            self._normalised = self.op.InstanceNormalization(x, self.constant([1]), self.constant([0]), epsilon=epsilon)
            return self._normalised
        ones = self.op.Expand(self.constant(1), [self.window])
        return self.cast(self.op.LayerNormalization(x, ones, epsilon=epsilon), self._real)

    def cast(self, x: Value, dtype: type) -> Value:
        return self.op.Cast(x, to=ir.DataType.from_numpy(np.dtype(dtype))) if self.precision == "float16" else x

    def dense(self, name: str, x: Value, *layers: folding.Affine, rectify: bool = False) -> list[Value]:
        """Each of `layers` applied to `x`, or with `rectify` to its positive part."""
        op, outputs = self.op, []
        # Quantizing a rectified input clips it at 0 anyway.
        x = self._input(name, op.Relu(x) if rectify and not self._integers else x)
        for matrix, bias in layers:
            if self._ort_integers:
                scale, zero = self._unsigned(name)
                integers, scales = quantize_weights(matrix, 1)
                fused = self.constant(bias) if bias.ndim == 1 else None
                y = self.ort.MatMulIntegerToFloat(
                    x, self.constant(integers, np.int8), scale, self.constant(scales), zero, None, fused
                )
                outputs.append(y if fused else op.Add(y, self._bias(bias)))
            elif self._integers:
                (step, offset), (integers, scales) = self._ranges[name].unsigned(), quantize_weights(matrix, 1)
                y = op.MatMulInteger(x, self.constant(integers, np.int8), self.constant(offset, np.uint8))
                outputs.append(op.Add(op.Mul(op.Cast(y, to=1), self.constant(step * scales)), self._bias(bias)))
            else:
                outputs.append(op.Add(op.MatMul(x, self._weights(matrix, 1)), self._bias(bias)))
        return outputs

    def convolve(self, x: Value, kernel: NDArray, bias: NDArray, pad: int, pool: int) -> tuple[Value, int]:
        """Convolution, ReLU and pooling. Returns the channels too, as blank ones may have been added."""
        op, pooling = self.op, {"kernel_shape": [pool], "strides": [pool]}
        if self._ort_integers:
            # A pruned convolution would leave most lanes blank, so they work on neighbouring steps.
            together = 1 if pad else math.gcd(max(FILTER_BLOCK // len(kernel), 1), pool)
            padding = -len(kernel) % (FILTER_BLOCK // together)
            channels = len(kernel) + padding
            arguments = self._integer_convolution(self._input("convolution", x), kernel, bias, together, padding)
            y = self.ort.QLinearConv(*arguments, pads=[pad, pad], strides=[together], channels_last=1)
            y = self.ort.NhwcMaxPool(op.Reshape(y, [0, -1, channels]) if together > 1 else y, **pooling)
            return op.DequantizeLinear(y, *self._unsigned("pooled")), channels
        if self._integers:
            x = op.Transpose(self._input("convolution", x), perm=[0, 2, 1])
            y = op.QLinearConv(*self._integer_convolution(x, kernel, bias), pads=[pad, pad])
            y = op.MaxPool(op.DequantizeLinear(y, *self._unsigned("pooled")), **pooling)
        else:
            x = self._input("convolution", op.Transpose(x, perm=[0, 2, 1]))
            y = op.Conv(x, self._weights(kernel, 0), self.constant(bias, self._real), pads=[pad, pad])
            y = self.inputs["pooled"] = op.Relu(op.MaxPool(y, **pooling))
        return op.Transpose(y, perm=[0, 2, 1]), len(kernel)

    def lstm(self, x: Value, gates: folding.Lstm) -> tuple[Value, int]:
        """The last hidden state and its units, as blank ones may have been added."""
        op = self.op
        if self._forgotten_steps:
            x = self.columns(x, self._forgotten_steps, self.window)
            self.precisions[f"the LSTM's {self._forgotten_steps} oldest steps"] = "left out, as it forgets them"
        x = op.Transpose(x, perm=[1, 0, 2])
        self.inputs["lstm"] = x
        self.precisions["lstm"] = "int8" if self._ort_integers else self._float_name
        gates = folding.pin_ranges(gates) if self._ort_integers else gates
        hidden = gates.bias.shape[1]
        matrices = [matrix.reshape(1, -1, 4 * hidden) for matrix in gates[:2]]
        bias = self.constant(np.pad(gates.bias.reshape(1, -1), ((0, 0), (0, 4 * hidden))), self._real)
        if self._ort_integers:
            limits = [self.constant(limit) for limit in self._ranges["lstm"]]
            x = op.Clip(x, *limits)
            for limit in limits:
                x = op.Pad(x, [0, 0, 0, 0, 0, 1], limit)
            quantized = [quantize_weights(matrix, None) for matrix in matrices]  # scales by channel slow every step
            integers = [self.constant(matrix, np.int8) for matrix, _ in quantized]
            scales = [each for _, scale in quantized for each in (self.constant(scale), self.constant([0], np.int8))]
            outputs = self.ort.DynamicQuantizeLSTM(
                x, *integers, bias, *[None] * 4, *scales, hidden_size=hidden, _outputs=2
            )
        else:
            # Neither standard ONNX nor TensorRT has an integer LSTM.
            transposed = [self.constant(matrix.transpose(0, 2, 1), self._real) for matrix in matrices]
            outputs = op.LSTM(x, *transposed, bias, hidden_size=hidden, _outputs=2)
        outputs[0].name = ""  # every step's output, which need not be kept
        return self.reshape(outputs[1], hidden), hidden

    def attend(self, query: Value, key: Value, value: Value, steps: int, width: int) -> Value:
        self.precisions["attention"] = self._float_name
        op, heads = self.op, width // HEAD_WIDTH
        if self.target == "cpu":
            return self.ort.MultiHeadAttention(query, key, value, num_heads=heads, scale=1.0)

        def by_head(x: Value, *order: int) -> Value:
            return op.Transpose(self.reshape(x, steps, heads, HEAD_WIDTH), perm=order)

        shares = op.Softmax(op.MatMul(by_head(query, 0, 2, 1, 3), by_head(key, 0, 2, 3, 1)))
        return self.reshape(
            op.Transpose(op.MatMul(shares, by_head(value, 0, 2, 1, 3)), perm=[0, 2, 1, 3]), steps, width
        )

    def add_and_norm(self, x: Value, residual: Value, norm: folding.Affine) -> Value:
        self.precisions["layer norms"] = self._float_name
        return self.op.LayerNormalization(self.op.Add(x, residual), *(self.constant(part, self._real) for part in norm))

    def classify(self, x: Value, layer: folding.Affine) -> Value:
        """Too small to gain from fewer bits."""
        self.precisions["classifier"] = "float32"
        return self.op.Softmax(self.op.Gemm(x, *map(self.constant, layer)))

    def outputs(self, probabilities: Value, classes: int) -> dict[str, Value]:
        """Where a graph can show a bad sample for next to nothing, it spares the runtime a pass over the samples."""
        if self.on_gpu:
            energy = self.op.ReduceSum(self.op.Mul(self.samples, self.samples), [1])
            return {"probabilities": self.op.Gemm(energy, self.constant(np.full((1, classes), 1e-37)), probabilities)}
        if self._normalised and self.target == "cpu":
            return {"probabilities": probabilities, "normalised": self._normalised}
        return {"probabilities": probabilities}

    def _integer_convolution(
        self, x: Value, kernel: NDArray, bias: NDArray, steps: int = 1, padding: int = 0
    ) -> list[Value]:
        """QLinearConv's arguments, to give `steps` outputs at once. Their range starts at 0, which is the ReLU."""
        integers, scales = quantize_weights(kernel, 0)
        filters = self.constant(integers, np.int8)
        if steps > 1 or padding:  # as nodes, which are folded on loading, so that the file holds no padding
            shifted = (self.op.Pad(filters, [0, 0, step, padding, 0, steps - 1 - step]) for step in range(steps))
            filters = self.op.Concat(*shifted, axis=0)
        bias = np.round(bias / scales / self._ranges["convolution"].unsigned()[0])
        scales, bias = np.tile(np.pad(scales, (0, padding), "edge"), steps), np.tile(np.pad(bias, (0, padding)), steps)
        weights = filters, self.constant(scales), self.constant(np.zeros(len(scales)), np.int8)
        return [x, *self._unsigned("convolution"), *weights, *self._unsigned("pooled"), self.constant(bias, np.int32)]

    def _input(self, name: str, x: Value) -> Value:
        self.inputs[name], self.precisions[name] = x, self.precision
        if self.precision != "int8":
            return x
        if self._integers:
            return self.op.QuantizeLinear(x, *self._unsigned(name))
        scaling = self.constant(self._ranges[name].signed()), self.constant(0, np.int8)
        return self.op.DequantizeLinear(self.op.QuantizeLinear(x, *scaling), *scaling)

    def _unsigned(self, name: str) -> tuple[Value, Value]:
        scale, zero = self._ranges[name].unsigned()
        return self.constant(scale), self.constant(zero, np.uint8)

    def _weights(self, weights: NDArray, channel_axis: int) -> Value:
        if self.precision != "int8":
            return self.constant(weights, self._real)
        integers, scales = quantize_weights(weights, channel_axis)
        zeros = self.constant(np.zeros(len(scales)), np.int8)
        return self.op.DequantizeLinear(
            self.constant(integers, np.int8), self.constant(scales), zeros, axis=channel_axis
        )

    def _bias(self, bias: NDArray) -> Value:
        return (
            self.table(bias, "positions")
            if bias.ndim > 1 and self.precision == "int8"
            else self.constant(bias, self._real)
        )
