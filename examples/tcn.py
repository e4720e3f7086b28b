"""A light temporal convolutional network, as an example of a model of your own.

python -m export --model examples/tcn.py:tcn --data SOURCE --int8
"""

import torch
from torch import Tensor, nn

CHANNELS, TAPS, DILATIONS = 16, 3, (1, 2, 4, 8)
STEPS = 128  # The first layer shortens a long window to about this many.


def tcn(window: int, classes: int) -> nn.Module:
    """Return a module from raw windows [n, window] to logits [n, classes]."""
    return TemporalConvolutionalNetwork(max(window // STEPS, 1), classes)


class Block(nn.Module):
    """A dilated, causal convolution with a residual connection."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.pad = nn.ConstantPad1d(((TAPS - 1) * dilation, 0), 0)
        self.conv = nn.Conv1d(CHANNELS, CHANNELS, TAPS, dilation=dilation)
        self.norm = nn.BatchNorm1d(CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.relu(self.norm(self.conv(self.pad(x))))


class TemporalConvolutionalNetwork(nn.Module):
    """The convolutions read the window's shape. Its level and deviation, which normalising removes, join them later."""

    def __init__(self, stride: int, classes: int) -> None:
        super().__init__()
        stem = nn.Conv1d(1, CHANNELS, stride, stride), nn.BatchNorm1d(CHANNELS), nn.ReLU()
        self.convolutions = nn.Sequential(*stem, *map(Block, DILATIONS))
        self.standardise = nn.BatchNorm1d(2, eps=1e-12, momentum=None, affine=False)
        self.spread = nn.Linear(2, 32)
        nn.init.normal_(self.spread.weight, std=4)  # Steep units can tell close levels apart.
        nn.init.normal_(self.spread.bias, std=4)
        self.classify = nn.Sequential(nn.Linear(CHANNELS + 32, 64), nn.ReLU(), nn.Linear(64, classes))

    def forward(self, windows: Tensor) -> Tensor:
        level = windows.mean(1, keepdim=True)
        centred = windows - level
        deviation = torch.sqrt((centred * centred).mean(1, keepdim=True) + 1e-8 * level * level + 1e-24)
        shape = self.convolutions((centred * deviation.reciprocal()).unsqueeze(1)).mean(2)
        size = torch.tanh(self.spread(self.standardise(torch.cat([level, deviation.log()], 1))))
        return self.classify(torch.cat([shape, size], 1))
