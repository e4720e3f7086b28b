"""A light temporal convolutional network, as an example of a model of your own.

python -m export --model examples/tcn.py:tcn --data SOURCE --int8
"""

import torch
from torch import Tensor, nn

CHANNELS, TAPS, DILATIONS = 16, 3, (1, 2, 4, 8)
LEVEL_UNITS, DEVIATION_UNITS = 96, 32


def tcn(window: int, classes: int) -> nn.Module:
    """Return a module from raw windows [n, window] to logits [n, classes]."""
    return TemporalConvolutionalNetwork(max(round((window / 120) ** 0.5), 1), classes)


class Block(nn.Module):
    """A dilated, causal convolution with a residual connection."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.pad = nn.ConstantPad1d(((TAPS - 1) * dilation, 0), 0)
        self.conv = nn.Conv1d(CHANNELS, CHANNELS, TAPS, dilation=dilation)
        self.norm = nn.BatchNorm1d(CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.relu(self.norm(self.conv(self.pad(x))))


class Steps(nn.Module):
    """Turns one raw number into many steep steps across its range, so that later layers can tell close ones apart."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(1, eps=1e-12, momentum=None, affine=False)
        self.edges, self.slope = nn.Parameter(torch.linspace(-2, 2, count)), 0.3 * count

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.slope * (self.standardise(x) - self.edges))


class TemporalConvolutionalNetwork(nn.Module):
    """The convolutions read the window's shape. Its level and deviation, which normalising removes, join them later."""

    def __init__(self, stride: int, classes: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv1d(1, CHANNELS, 2 * stride, stride),
            nn.BatchNorm1d(CHANNELS),
            nn.ReLU(),
            nn.AvgPool1d(stride),  # With the stride, this leaves about 120 steps.
            nn.BatchNorm1d(CHANNELS),
            *map(Block, DILATIONS),
            nn.BatchNorm1d(CHANNELS),
        )
        self.level, self.deviation = Steps(LEVEL_UNITS), Steps(DEVIATION_UNITS)
        features = CHANNELS + LEVEL_UNITS + DEVIATION_UNITS
        self.classify = nn.Sequential(nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, classes))

    def forward(self, windows: Tensor) -> Tensor:
        level = windows.mean(1, keepdim=True)
        centred = windows - level
        deviation = torch.sqrt((centred * centred).mean(1, keepdim=True) + 1e-8 * level * level + 1e-24)
        shape = self.convolutions((centred * deviation.reciprocal()).unsqueeze(1)).mean(2)
        return self.classify(torch.cat([shape, self.level(level), self.deviation(deviation.log())], 1))
