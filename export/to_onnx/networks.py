"""The paper's networks as layers, from their folded weights."""

import numpy as np
from numpy.typing import NDArray

from export import folding
from export.to_onnx.layers import Layers
from train.models.networks import shapes
from train.onnx_builder import Value


def embedding(g: Layers, weights: folding.Weights) -> tuple[Value, NDArray]:
    """The float32 input of the last layer, and for each of its columns the network's own, or -1 for a blank one."""
    x = g.normalise(float(weights["epsilon"]))
    if "lstm.bias_hh_l0" not in weights and "position" not in weights:
        x, columns = _cnn(g, x, weights)
        return g.cast(x, np.float32), columns
    steps, features = shapes.frames(g.window)
    x = _frames(g, x, g.window - steps * features, steps, features)
    if "conv.weight" in weights:
        kernel, bias = folding.fold_batch_norm(weights)
        x, channels = g.convolve(x, kernel, bias, pad=1, pool=shapes.HYBRID_POOL)
        x = g.columns(x, 0, len(kernel), axis=2) if channels > len(kernel) else x
    if "position" in weights:
        return g.cast(_transformer(g, x, weights), np.float32), np.arange(weights["position"].shape[1])
    gates = folding.lstm_gates(weights)
    x, units = g.lstm(x, gates)
    return g.cast(x, np.float32), _with_blanks(gates.bias.shape[1], units)


def classifier(weights: folding.Weights, columns: NDArray) -> folding.Affine:
    matrix, bias = folding.linear(weights, "classify.")
    return folding.Affine(matrix[columns] * (columns >= 0)[:, None], bias)


def _cnn(g: Layers, x: Value, weights: folding.Weights) -> tuple[Value, NDArray]:
    stride, steps = shapes.stride(g.window), shapes.cnn_steps(g.window)
    kernel, bias = folding.fold_batch_norm(weights)
    kernel = folding.fold_stride(kernel, stride)
    rows = steps * shapes.CNN_POOL + kernel.shape[2] - 1  # pooling drops the outputs that later rows would give
    x, channels = g.convolve(_frames(g, x, 0, rows, stride), kernel, bias, pad=0, pool=shapes.CNN_POOL)
    filters = _with_blanks(len(kernel), channels)
    columns = np.where(filters < 0, -1, filters + len(kernel) * np.arange(steps)[:, None])
    return g.reshape(x, columns.size), columns.ravel()


def _transformer(g: Layers, x: Value, weights: folding.Weights) -> Value:
    op, (steps, width) = g.op, weights["position"].shape
    query, key, value, x = g.dense("embedding", x, *folding.fold_embedding(weights))
    mixed = g.attend(query, key, value, steps, width)
    (mixed,) = g.dense("attention output 0", mixed, folding.linear(weights, "encoder.layers.0.self_attn.out_proj."))
    x = _rest_of_layer(g, mixed, x, weights, 0)

    probe, mix = folding.fold_last_query(weights)
    last = op.Gather(x, g.constant(steps - 1, np.int64), axis=1)
    (probes,) = g.dense("attention probes", last, probe)
    shares = op.Softmax(op.MatMul(g.reshape(probes, len(probe.bias) // width, width), op.Transpose(x, perm=[0, 2, 1])))
    (mixed,) = g.dense("attention output 1", g.reshape(op.MatMul(shares, x), len(probe.bias)), mix)
    return _rest_of_layer(g, mixed, last, weights, 1)


def _rest_of_layer(g: Layers, reader_connected: Value, residual: Value, weights: folding.Weights, layer: int) -> Value:
    def part(name: str) -> folding.Affine:
        return folding.linear(weights, f"encoder.layers.{layer}.{name}.")

    x = g.add_and_norm(reader_connected, residual, part("norm1"))
    (wide,) = g.dense(f"widen {layer}", x, part("linear1"))
    (narrow,) = g.dense(f"narrow {layer}", wide, part("linear2"), rectify=True)
    return g.add_and_norm(narrow, x, part("norm2"))


def _frames(g: Layers, x: Value, start: int, steps: int, features: int) -> Value:
    x = g.columns(x, start, start + steps * features, axis=2) if steps * features < g.window else x
    return g.reshape(x, steps, features)


def _with_blanks(real: int, total: int) -> NDArray:
    return np.pad(np.arange(real), (0, total - real), constant_values=-1)
