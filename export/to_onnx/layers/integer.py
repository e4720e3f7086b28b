"""Layers in integer arithmetic, in standard operators: unsigned 8-bit inputs times signed 8-bit weights."""

import numpy as np
from numpy.typing import NDArray

from export.quantization.ranges import quantize_weights
from export.to_onnx.folding import Affine
from export.to_onnx.layers.base import Layers
from train.onnx_builder import Value


class IntegerLayers(Layers):
    """Convolutions and dense layers in INT8."""

    precision = "int8"

    def dense(self, name: str, x: Value, *layers: Affine, rectify: bool = False) -> list[Value]:
        """Ignore `rectify`, since the range of a rectified input starts at 0 and quantizing clips it there."""
        x = self._input(name, x)
        return [self._product(name, x, *layer) for layer in layers]

    def convolve(self, x: Value, kernel: NDArray, bias: NDArray, pad: int, pool: int) -> tuple[Value, int]:
        op, x = self.op, self.op.Transpose(self._input("convolution", x), perm=[0, 2, 1])
        y = op.QLinearConv(*self._convolution_inputs(x, kernel, bias), pads=[pad, pad])
        y = op.MaxPool(op.DequantizeLinear(y, *self._scaling("pooled")), kernel_shape=[pool], strides=[pool])
        return op.Transpose(y, perm=[0, 2, 1]), len(kernel)

    def _product(self, name: str, x: Value, matrix: NDArray, bias: NDArray) -> Value:
        op, (scale, zero), (integers, scales) = self.op, self.ranges[name].unsigned(), quantize_weights(matrix, 1)
        y = op.MatMulInteger(x, self.constant(integers, np.int8), self.constant(zero, np.uint8))
        return op.Add(op.Mul(op.Cast(y, to=1), self.constant(scale * scales)), self.constant(bias))

    def _convolution_inputs(
        self, x: Value, kernel: NDArray, bias: NDArray, steps: int = 1, padding: int = 0
    ) -> list[Value]:
        """Return QLinearConv's inputs, to compute `steps` outputs at once with `padding` extra filters of zeros.

        The output's range starts at 0, which is the ReLU.
        """
        integers, scales = quantize_weights(kernel, 0)
        filters = self.constant(integers, np.int8)
        if steps > 1 or padding:  # These nodes are folded on loading, so that the file holds no zeros.
            shifted = (self.op.Pad(filters, [0, 0, step, padding, 0, steps - 1 - step]) for step in range(steps))
            filters = self.op.Concat(*shifted, axis=0)
        bias = np.round(bias / scales / self.ranges["convolution"].unsigned()[0])
        scales, bias = np.tile(np.pad(scales, (0, padding), "edge"), steps), np.tile(np.pad(bias, (0, padding)), steps)
        weights = filters, self.constant(scales), self.constant(np.zeros(len(scales)), np.int8)
        return [x, *self._scaling("convolution"), *weights, *self._scaling("pooled"), self.constant(bias, np.int32)]

    def _input(self, name: str, x: Value) -> Value:
        return self.op.QuantizeLinear(super()._input(name, x), *self._scaling(name))

    def _scaling(self, name: str) -> tuple[Value, Value]:
        scale, zero = self.ranges[name].unsigned()
        return self.constant(scale), self.constant(zero, np.uint8)
