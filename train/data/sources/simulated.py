"""Generates a data set from the simulator's three devices in four states."""

from dataclasses import replace
from itertools import product

from firmware_bridge.simulation.devices import DEVICES, STATES, simulate
from train.data import Dataset

RECORDINGS = 60  # Per device and state. Drift and workload differ between them.
SECONDS = 6


def load(recordings: int = RECORDINGS) -> Dataset:
    """Simulate this many recordings of each device in each state."""
    plan = list(product(DEVICES, STATES, range(recordings)))
    takes = tuple(replace(simulate(d, state, SECONDS, seed), name=f"{d}-{state}-{seed}") for d, state, seed in plan)
    return Dataset("simulated", takes, tuple((device,) for device, _, _ in plan), STATES, ("botnet",))
