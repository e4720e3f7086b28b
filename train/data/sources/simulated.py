"""The built-in simulator's three devices in four states."""

from itertools import product

from firmware_bridge.simulation.devices import DEVICES, STATES, simulate
from train.data.dataset import Dataset

RECORDINGS = 60  # of each device and state; drift and workload differ between them
SECONDS = 6


def load(recordings: int = RECORDINGS) -> Dataset:
    plan = list(product(DEVICES, STATES, range(recordings)))
    made = tuple(simulate(device, state, SECONDS, seed) for device, state, seed in plan)
    return Dataset("simulated", made, tuple((device,) for device, _, _ in plan), STATES, ("botnet",))
