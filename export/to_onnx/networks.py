"""Writes the paper's networks as layers, from their folded weights."""

import numpy as np
from numpy.typing import NDArray

from export.to_onnx import folding
from export.to_onnx.layers.base import Layers
from train.models.fitted import Weights
from train.models.networks import Network, shapes
from train.onnx_builder import Value


def embedding(g: Layers, network: Network) -> tuple[Value, NDArray[np.bool_]]:
    """Add the network up to its float32 embedding [batch, k]. Also return which of those columns are not padding."""
    sizes, weights, g.precisions["normalisation"] = network.sizes, network.weights, "float32"
    x = g.normalise(g.reshape(g.samples, 1, g.window), float(weights["epsilon"]))
    x, is_real = _sequence_model(g, x, network) if sizes.hidden or sizes.width else _cnn(g, x, weights)
    return g.to_float32(x), is_real


def _sequence_model(g: Layers, x: Value, network: Network) -> tuple[Value, NDArray[np.bool_]]:
    sizes, weights, (steps, features) = network.sizes, network.weights, shapes.frames(g.window)
    x = _frames(g, x, g.window - steps * features, steps, features)
    if sizes.filters:
        x, channels = g.convolve(x, *folding.fold_batch_norm(weights), pad=1, pool=shapes.HYBRID_POOL)
        x = g.columns(x, 0, sizes.filters, axis=2) if channels > sizes.filters else x
    if sizes.width:
        return _transformer(g, x, weights), np.full(sizes.width, True)
    x, units = g.lstm(x, folding.lstm_gates(weights))
    return x, np.arange(units) < sizes.hidden


def _cnn(g: Layers, x: Value, weights: Weights) -> tuple[Value, NDArray[np.bool_]]:
    stride, steps = shapes.stride(g.window), shapes.cnn_steps(g.window)
    kernel, bias = folding.fold_batch_norm(weights)
    kernel = folding.fold_stride(kernel, stride)
    rows = steps * shapes.CNN_POOL + kernel.shape[2] - 1  # Pooling would drop the outputs of later rows.
    x, channels = g.convolve(_frames(g, x, 0, rows, stride), kernel, bias, pad=0, pool=shapes.CNN_POOL)
    return g.reshape(x, steps * channels), np.tile(np.arange(channels) < len(kernel), steps)


def _transformer(g: Layers, x: Value, weights: Weights) -> Value:
    op, (steps, width) = g.op, weights["position"].shape
    query, key, value, x = g.dense("embedding", x, *folding.fold_embedding(weights))
    mixed, g.precisions["attention"] = g.attend(query, key, value, steps, width), g.float_type
    (mixed,) = g.dense("attention output 0", mixed, folding.linear(weights, "encoder.layers.0.self_attn.out_proj."))
    x = _rest_of_layer(g, mixed, x, weights, 0)

    probe, mix = folding.fold_last_query(weights)
    last = op.Gather(x, g.constant(steps - 1, np.int64), axis=1)
    (probes,) = g.dense("attention probes", last, probe)
    shares = op.Softmax(op.MatMul(g.reshape(probes, len(probe.bias) // width, width), op.Transpose(x, perm=[0, 2, 1])))
    (mixed,) = g.dense("attention output 1", g.reshape(op.MatMul(shares, x), len(probe.bias)), mix)
    return _rest_of_layer(g, mixed, last, weights, 1)


def _rest_of_layer(g: Layers, attended: Value, residual: Value, weights: Weights, layer: int) -> Value:
    def part(name: str) -> folding.Affine:
        return folding.linear(weights, f"encoder.layers.{layer}.{name}.")

    x = g.add_and_norm(attended, residual, part("norm1"))
    (wide,) = g.dense(f"widen {layer}", x, part("linear1"))
    (narrow,) = g.dense(f"narrow {layer}", wide, part("linear2"), rectify=True)
    return g.add_and_norm(narrow, x, part("norm2"))


def _frames(g: Layers, x: Value, start: int, steps: int, features: int) -> Value:
    x = g.columns(x, start, start + steps * features, axis=2) if steps * features < g.window else x
    return g.reshape(x, steps, features)
