"""The paper's five networks, in plain `torch.nn`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from runtime import Predict
from train.models.fitted import Weights
from train.models.networks import Network, shapes
from train.models.networks.shapes import Sizes


class Classifier(nn.Module):
    """Maps raw windows to logits. A stage whose size is 0 is left out, which gives each of the five networks."""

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
        """Return the last layer's input [n, k] for raw windows [n, window]."""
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
        """Return logits [n, classes] for raw windows [n, window]."""
        return self.classify(self.embed(windows))

    def weights(self) -> Weights:
        """Copy the state dict into NumPy arrays."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}


def from_state_dict(network: Network, window: int) -> Classifier:
    """Return the module that has the sizes and weights of `network`, ready to predict."""
    module = Classifier(network.sizes, window, len(network.weights["classify.bias"]), 0.0)
    module.load_state_dict({name: torch.tensor(network.weights[name]) for name in module.state_dict()})
    return module.eval()


def as_numpy_function(function: Callable[[Tensor], Tensor], device: str) -> Predict:
    """Wrap a function of tensors on `device` as a function of NumPy arrays."""
    return torch.inference_mode()(lambda windows: function(torch.from_numpy(windows).to(device)).cpu().numpy())


def _sinusoids(steps: int, width: int) -> Tensor:
    angles = np.arange(steps)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return torch.tensor(np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(steps, width), dtype=torch.float32)
