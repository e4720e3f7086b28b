"""Exact rewrites of a network's weights that leave less to compute. Each is a pure function of arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from train.models.fitted import Weights
from train.models.networks.shapes import HEAD_WIDTH

BATCH_NORM_EPSILON = 1e-5
SATURATED = 30.0  # A bias of this size holds a gate fully open.


class Affine(NamedTuple):
    """The map x @ matrix + bias. A bias with two axes has a row for each step."""

    matrix: NDArray
    bias: NDArray


class Lstm(NamedTuple):
    """An LSTM's weights, with the gates in ONNX's order (input, output, forget, cell) along the middle axis."""

    inputs: NDArray  # [features, 4, hidden]
    recurrent: NDArray  # [hidden, 4, hidden]
    bias: NDArray  # [4, hidden]

    @property
    def hidden(self) -> int:
        """The number of units."""
        return self.bias.shape[1]

    def as_onnx(self) -> tuple[list[NDArray], NDArray]:
        """Return the two matrices [1, rows, 4 * hidden], and the bias [1, 8 * hidden] whose second half is 0."""
        matrices = [matrix.reshape(1, -1, 4 * self.hidden) for matrix in (self.inputs, self.recurrent)]
        return matrices, np.pad(self.bias.reshape(1, -1), ((0, 0), (0, 4 * self.hidden)))


def linear(weights: Weights, name: str) -> Affine:
    """Return the PyTorch linear layer whose keys start with `name`."""
    return Affine(weights[f"{name}weight"].T.astype(float), weights[f"{name}bias"].astype(float))


def fold_batch_norm(weights: Weights) -> tuple[NDArray, NDArray]:
    """Return the kernel [filters, channels, taps] and the bias of the convolution with its batch norm folded in."""
    gain = weights["norm.weight"] / np.sqrt(weights["norm.running_var"].astype(float) + BATCH_NORM_EPSILON)
    bias = (weights["conv.bias"] - weights["norm.running_mean"]) * gain + weights["norm.bias"]
    return weights["conv.weight"] * gain[:, None, None], bias


def fold_stride(kernel: NDArray, stride: int) -> NDArray:
    """Rewrite a long strided kernel on one channel as a short one on `stride` channels of the reshaped window."""
    return kernel.reshape(len(kernel), -1, stride).transpose(0, 2, 1)


def fold_embedding(weights: Weights) -> list[Affine]:
    """Return the maps from frames straight to the first layer's queries, keys, values and residual."""
    project = linear(weights, "project.")
    embed = Affine(project.matrix, project.bias + weights["position"])
    parts = [Affine(embed.matrix @ part.matrix, embed.bias @ part.matrix + part.bias) for part in _qkv(weights, 0)]
    return [*parts, embed]


def fold_last_query(weights: Weights) -> tuple[Affine, Affine]:
    """Fold the last layer's keys and values away, which is possible because only the last step is classified.

    The first result maps the last step to a probe for each head, whose products with the steps are the attention
    scores. The second maps the heads' weighted sums of steps to the attention's output.
    """
    query, key, value = _qkv(weights, 1)
    out = linear(weights, "encoder.layers.1.self_attn.out_proj.")
    heads = [slice(first, first + HEAD_WIDTH) for first in range(0, len(out.bias), HEAD_WIDTH)]
    probe = Affine(*(np.hstack([part[..., head] @ key.matrix[:, head].T for head in heads]) for part in query))
    mix = np.vstack([value.matrix[:, head] @ out.matrix[head] for head in heads])
    return probe, Affine(mix, value.bias @ out.matrix + out.bias)


def lstm_gates(weights: Weights) -> Lstm:
    """Return the LSTM's weights, reordered from PyTorch's order of gates."""

    def gates(array: NDArray) -> NDArray:
        return array.T.reshape(*array.shape[1:], 4, -1)[..., [0, 3, 1, 2], :]

    bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
    return Lstm(gates(weights["lstm.weight_ih_l0"]), gates(weights["lstm.weight_hh_l0"]), gates(bias))


def pin_ranges(lstm: Lstm) -> Lstm:
    """Add two inputs and two units that nothing reads. The units run to +1 and -1 at least as fast as any other.

    ONNX Runtime's integer LSTM takes its scales from the whole batch. With the extremes always present, a window's
    answer no longer depends on its neighbours.
    """
    inputs, recurrent = (np.pad(matrix, ((0, 2), (0, 0), (0, 2))) for matrix in (lstm.inputs, lstm.recurrent))
    return Lstm(inputs, recurrent, np.hstack([lstm.bias, SATURATED * np.array([[1, 1], [1, 1], [1, 1], [1, -1]])]))


def _qkv(weights: Weights, layer: int) -> list[Affine]:
    """Return the maps to queries, keys and values, with attention's 1 / sqrt(d) folded into the first."""
    joint = linear(weights, f"encoder.layers.{layer}.self_attn.in_proj_")
    parts = zip(np.hsplit(joint.matrix, 3), np.hsplit(joint.bias, 3), (HEAD_WIDTH**-0.5, 1, 1), strict=True)
    return [Affine(matrix * scale, bias * scale) for matrix, bias, scale in parts]
