"""The shapes of the paper's networks at any window length. At 7500 samples they are exactly the paper's."""

import math
from typing import NamedTuple

PAPER_WINDOW = 7500
STRIDES_PER_KERNEL = 4
CNN_POOL, HYBRID_POOL = 4, 2
HEAD_WIDTH = 32  # The width of one attention head.


class Sizes(NamedTuple):
    """The size of each stage of a network. A stage of size 0 is left out."""

    filters: int = 0  # Of the convolution.
    hidden: int = 0  # The LSTM's units.
    width: int = 0  # The Transformer's channels.
    feedforward: int = 0  # The Transformer's feed-forward units.


def stride(window: int) -> int:
    """Return the CNN's stride, which is 128 in the paper and grows in proportion to the window."""
    return max(1, round(128 * window / PAPER_WINDOW))


def frames(window: int) -> tuple[int, int]:
    """Return the steps and the samples per step, 75 and 100 in the paper. Both grow with the window's square root."""
    width = round(100 * math.sqrt(window / PAPER_WINDOW))
    return window // width, width


def cnn_steps(window: int) -> int:
    """Return the length of the CNN's output after pooling, which is 13 in the paper."""
    return (window // stride(window) - STRIDES_PER_KERNEL + 1) // CNN_POOL
