"""Layers in floating point and standard ONNX operators, which the other kinds of arithmetic build on."""

import numpy as np
from numpy.typing import NDArray

from export.quantization.ranges import Range
from export.to_onnx.folding import Affine, Lstm
from train.models.networks.shapes import HEAD_WIDTH
from train.onnx_builder import Graph, Value


class Layers(Graph):
    """A graph that can add each kind of layer. Sequences are [batch, steps, features]."""

    precision = "float32"  # Of convolutions and dense layers.
    float_type = "float32"  # Of the other layers of a network.

    def __init__(self, window: int, ranges: dict[str, Range] | None = None) -> None:
        super().__init__(window)
        self.ranges = ranges or {}  # The range of each quantized layer's input.
        self.inputs: dict[str, Value] = {}  # Those inputs, for calibration to observe.
        self.precisions: dict[str, str] = {}  # Each layer's precision, for the card.

    def normalise(self, x: Value, epsilon: float) -> Value:
        """Give each window of `x` [batch, 1, window] zero mean and unit variance."""
        return self.op.InstanceNormalization(x, self.constant([1]), self.constant([0]), epsilon=epsilon)

    def to_float32(self, x: Value) -> Value:
        """Convert a network's embedding to the float32 that every head reads."""
        return x

    def dense(self, name: str, x: Value, *layers: Affine, rectify: bool = False) -> list[Value]:
        """Apply each of `layers` to `x`, or with `rectify` to its positive part."""
        op, x = self.op, self._input(name, self.op.Relu(x) if rectify else x)
        return [op.Add(op.MatMul(x, self._weights(matrix, 1)), self._floats(bias)) for matrix, bias in layers]

    def convolve(self, x: Value, kernel: NDArray, bias: NDArray, pad: int, pool: int) -> tuple[Value, int]:
        """Apply a convolution, a ReLU and max pooling. Also return the channels, which may include padding."""
        op, x = self.op, self._input("convolution", self.op.Transpose(x, perm=[0, 2, 1]))
        y = op.Conv(x, self._weights(kernel, 0), self._floats(bias), pads=[pad, pad])
        y = self.inputs["pooled"] = op.Relu(op.MaxPool(y, kernel_shape=[pool], strides=[pool]))
        return op.Transpose(y, perm=[0, 2, 1]), len(kernel)

    def lstm(self, x: Value, gates: Lstm) -> tuple[Value, int]:
        """Return the last hidden state and its units, which may include padding."""
        x = self.inputs["lstm"] = self.op.Transpose(x, perm=[1, 0, 2])
        (every_step, last), hidden = self._lstm(x, gates)
        every_step.name = ""  # An output with no name is not kept.
        return self.reshape(last, hidden), hidden

    def attend(self, query: Value, key: Value, value: Value, steps: int, width: int) -> Value:
        """Apply multi-head attention. The queries are already scaled."""
        op = self.op

        def by_head(x: Value, *order: int) -> Value:
            return op.Transpose(self.reshape(x, steps, width // HEAD_WIDTH, HEAD_WIDTH), perm=order)

        shares = op.Softmax(op.MatMul(by_head(query, 0, 2, 1, 3), by_head(key, 0, 2, 3, 1)))
        mixed = op.MatMul(shares, by_head(value, 0, 2, 1, 3))
        return self.reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), steps, width)

    def add_and_norm(self, x: Value, residual: Value, norm: Affine) -> Value:
        """Add the residual and apply layer normalisation."""
        self.precisions["layer norms"] = self.float_type
        return self.op.LayerNormalization(self.op.Add(x, residual), *map(self._floats, norm))

    def outputs(self, probabilities: Value, classes: int) -> dict[str, Value]:
        """Return the file's outputs by name."""
        return {"probabilities": probabilities}

    def _lstm(self, x: Value, gates: Lstm) -> tuple[list[Value], int]:
        """Keep the LSTM in floating point, since neither standard ONNX nor TensorRT has an integer one."""
        self.precisions["lstm"], (matrices, bias) = self.float_type, gates.as_onnx()
        bias_value, transposed = self._floats(bias), [self._floats(matrix.transpose(0, 2, 1)) for matrix in matrices]
        inputs = x, *transposed, bias_value, *self._lstm_start(gates.hidden)
        return self.op.LSTM(*inputs, hidden_size=gates.hidden, _outputs=2), gates.hidden

    def _lstm_start(self, hidden: int) -> list[Value | None]:
        """Return the LSTM's optional inputs: the sequences' lengths, and its two initial states."""
        return []

    def _input(self, name: str, x: Value) -> Value:
        """Note the input of a layer with weights, and return it in the form that the layer takes."""
        self.inputs[name], self.precisions[name] = x, self.precision
        return x

    def _weights(self, weights: NDArray, channel_axis: int) -> Value:
        return self._floats(weights)

    def _floats(self, array: NDArray) -> Value:
        return self.constant(array, np.dtype(self.float_type))
