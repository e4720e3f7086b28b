"""How the paper's networks scale to other window lengths. At 7500 samples they are exactly the paper's."""

import math

PAPER_WINDOW = 7500
STRIDES_PER_KERNEL = 4
CNN_POOL, HYBRID_POOL = 4, 2
HEAD_WIDTH = 32  # of one attention head


def stride(window: int) -> int:
    """The CNN's stride, 128 in the paper, grows in proportion."""
    return max(1, round(128 * window / PAPER_WINDOW))


def frames(window: int) -> tuple[int, int]:
    """Steps and samples a step, 75 by 100 in the paper, grow with the square root. A few old samples go unused."""
    width = round(100 * math.sqrt(window / PAPER_WINDOW))
    return window // width, width


def cnn_steps(window: int) -> int:
    """The length of the CNN's output after pooling, 13 in the paper."""
    return (window // stride(window) - STRIDES_PER_KERNEL + 1) // CNN_POOL
