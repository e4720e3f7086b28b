"""Finds the steps of an integer product that can be taken two at a time, with their sums held in 16 bits."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import chain, groupby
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
    fits, turns, done = _fits_with_next(weights), list[int](), 0
    while done < len(fits):
        turns.append(2 if fits[done] else 1)
        done += turns[-1]
    runs = _runs(turns)
    longest = nlargest(MAX_PAIRED_RUNS, (n for n, run in enumerate(runs) if run.steps == 2), lambda n: runs[n].turns)
    turns = [*chain(*([2] * run.turns if n in longest else [1] * run.turns * run.steps for n, run in enumerate(runs)))]
    return _runs(turns) if 2 * turns.count(2) >= turns.count(1) else []


def _fits_with_next(weights: NDArray) -> list[bool]:
    """Tell for each step whether no activations could overflow its sums, once the next step's are added to them."""
    neighbours = weights.reshape(len(weights) // 4, 2, 2, weights.shape[1])  # Two rows share a 16-bit sum.
    sizes = (np.abs(part(neighbours, 0).sum(axis=2, dtype=np.int16)) for part in (np.maximum, np.minimum))
    return [*np.all([(size[:-1] + size[1:]).max(axis=(1, 2)) <= MAX_SUM for size in sizes], axis=0), False]


def _runs(turns: Iterable[int]) -> list[Run]:
    return [Run(len(list(group)), steps) for steps, group in groupby(turns)]
