"""The paper's five networks, in plain `torch.nn`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.models.networks import shapes


@dataclass(frozen=True)
class Sizes:
    filters: int = 0
    hidden: int = 0
    width: int = 0
    feedforward: int = 0


PAPER_SIZES = {
    "cnn": Sizes(filters=10),
    "cnn_rf": Sizes(filters=10),
    "lstm": Sizes(hidden=128),
    "transformer": Sizes(width=128, feedforward=256),
    "cnn_lstm": Sizes(filters=16, hidden=128),
    "cnn_transformer": Sizes(filters=16, width=128, feedforward=256),
}


class Network(nn.Module):
    """Raw windows to logits. A part whose size is 0 is left out, which gives each of the five."""

    epsilon: Tensor
    position: Tensor

    def __init__(self, sizes: Sizes, window: int, classes: int, epsilon: float) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("epsilon", torch.tensor(epsilon))
        self.frames = steps, features = shapes.frames(window) if sizes.hidden or sizes.width else (window, 1)
        if sizes.filters and features == 1:
            stride = shapes.stride(window)
            self.conv = nn.Conv1d(1, sizes.filters, shapes.STRIDES_PER_KERNEL * stride, stride)
            self.pool = nn.MaxPool1d(shapes.CNN_POOL)
            features = sizes.filters * shapes.cnn_steps(window)
        elif sizes.filters:
            self.conv = nn.Conv1d(features, sizes.filters, 3, padding=1)
            self.pool = nn.MaxPool1d(shapes.HYBRID_POOL)
            steps, features = steps // shapes.HYBRID_POOL, sizes.filters
        if sizes.filters:
            self.norm = nn.BatchNorm1d(sizes.filters)
        if sizes.hidden:
            self.lstm = nn.LSTM(features, sizes.hidden, batch_first=True)
        if sizes.width:
            self.project = nn.Linear(features, sizes.width)
            self.register_buffer("position", _sinusoids(steps, sizes.width))
            heads = sizes.width // shapes.HEAD_WIDTH
            layer = nn.TransformerEncoderLayer(sizes.width, heads, sizes.feedforward, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.classify = nn.Linear(sizes.hidden or sizes.width or features, classes)

    def embed(self, windows: Tensor) -> Tensor:
        centred = windows - windows.mean(1, keepdim=True)
        x = centred / torch.sqrt((centred * centred).mean(1, keepdim=True) + self.epsilon)
        steps, features = self.frames
        if steps * features < x.shape[1]:
            x = x[:, -steps * features :]
        x = x.reshape(-1, steps, features)
        if self.sizes.filters:
            x = self.pool(torch.relu(self.norm(self.conv(x.transpose(1, 2))))).transpose(1, 2)
        if self.sizes.hidden:
            return self.lstm(x)[1][0][-1]
        if self.sizes.width:
            return self.encoder(self.project(x) + self.position)[:, -1]
        return x.flatten(1)

    def forward(self, windows: Tensor) -> Tensor:
        return self.classify(self.embed(windows))

    def weights(self) -> dict[str, NDArray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}


def from_state_dict(weights: Mapping[str, NDArray], window: int) -> Network:
    """The network that has these weights, ready to predict. Their shapes give its sizes."""
    names = ("conv.weight", "lstm.weight_hh_l0", "project.weight", "encoder.layers.0.linear1.weight")
    filters, gates, width, feedforward = (len(weights.get(name, ())) for name in names)
    network = Network(Sizes(filters, gates // 4, width, feedforward), window, len(weights["classify.bias"]), 0.0)
    network.load_state_dict({name: torch.tensor(weights[name]) for name in network.state_dict()})
    return network.eval()


def _sinusoids(steps: int, width: int) -> Tensor:
    angles = np.arange(steps)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return torch.tensor(np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(steps, width), dtype=torch.float32)
