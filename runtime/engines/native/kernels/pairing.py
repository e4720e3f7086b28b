"""Finds the steps of an integer product that can be taken two at a time, with their sums held in 16 bits."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_SUM = 128  # 255 times this fits in 16 bits, with either sign.
MAX_RUNS = 8  # Each run is a loop of its own, so more would cost more than the pairs save.


class Run(NamedTuple):
    turns: int
    steps: int  # in each turn


def paired_runs(weights: NDArray) -> list[Run]:
    """Cover the steps of `weights`, which have four rows each, with runs. There are none if pairing does not pay.

    A lane adds the products of two neighbouring rows. Steps pair up only if no activations could overflow any lane.
    """
    lanes = weights.astype(int).reshape(len(weights) // 4, 2, 2, weights.shape[1])
    reach = np.stack([np.maximum(sign * lanes, 0).sum(axis=2) for sign in (1, -1)], axis=1)
    fits_with_next = [*((reach[:-1] + reach[1:]).max(axis=(1, 2, 3)) <= MAX_SUM), False]
    turns, done = list[int](), 0
    while done < len(lanes):
        turns.append(2 if fits_with_next[done] else 1)
        done += turns[-1]
    runs = [Run(len(list(group)), steps) for steps, group in groupby(turns)]
    return runs if 2 in turns and len(runs) <= MAX_RUNS else []
