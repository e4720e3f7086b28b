"""Finds the steps of an integer product that can be taken two at a time, with their sums held in 16 bits."""

from collections.abc import Iterator
from heapq import nlargest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_SUM = 128  # 255 times this fits in 16 bits, with either sign.
MAX_PAIRED_RUNS = 3  # Each run is a loop of its own, which takes time to compile.


class Run(NamedTuple):
    turns: int
    steps: int  # in each turn


def paired_runs(weights: NDArray) -> list[Run]:
    """Cover the steps of `weights`, which have four rows each, with runs. There are none unless half would pair up."""
    fits = _fits_with_next(weights)
    longest = nlargest(MAX_PAIRED_RUNS, _stretches_of_pairs(fits), key=len)
    if 2 * sum(map(len, longest)) < len(fits):
        return []
    runs, done = list[Run](), 0
    for stretch in sorted(longest, key=min):
        runs += Run(stretch.start - done, 1), Run(len(stretch) // 2, 2)
        done = stretch.stop
    return [run for run in (*runs, Run(len(fits) - done, 1)) if run.turns]


def _stretches_of_pairs(fits: list[bool]) -> Iterator[range]:
    start = 0
    while start < len(fits):
        stop = start
        while stop < len(fits) and fits[stop]:
            stop += 2
        if stop > start:
            yield range(start, stop)
        start = stop + 1


def _fits_with_next(weights: NDArray) -> list[bool]:
    """Tell for each step whether no activations could overflow its sums, once the next step's are added to them."""
    neighbours = weights.reshape(len(weights) // 4, 2, 2, weights.shape[1])  # Two rows share a 16-bit sum.
    sizes = (np.abs(part(neighbours, 0).sum(axis=2, dtype=np.int16)) for part in (np.maximum, np.minimum))
    return [*np.all([(size[:-1] + size[1:]).max(axis=(1, 2)) <= MAX_SUM for size in sizes], axis=0), False]
