"""One contract for every way of running a model file. Each target is a module here, with `check` and `start`."""

from importlib import import_module
from math import isfinite
from pathlib import Path
from types import ModuleType
from typing import Protocol

import numpy as np
import onnxruntime as ort

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from runtime.card import Card

GPU_TARGETS = ("cuda", "tensorrt")
TARGETS = ("cpu", *GPU_TARGETS)


class Engine(Protocol):
    description: str  # what really runs
    max_batch: int

    def run(self, windows: Floats) -> Floats:
        """Probabilities, in a new array, for 1 to `max_batch` contiguous windows. See `check_finite`."""


def check_finite(values: Floats) -> None:
    """Each engine checks the samples or its answers, whichever is cheaper. A product is the quickest pass."""
    if not isfinite(np.vdot(values, values)):
        raise UserError("a window holds a value that is not finite, or is absurdly large; leave it out")


def check_target(target: str) -> ModuleType:
    """The target's module, or else the reason why it cannot run on this machine."""
    if target not in TARGETS:
        raise UserError(f"no target {target!r}; choose from {', '.join(TARGETS)}")
    module = import_module(f"runtime.engines.{target}")
    module.check()
    return module


def open_engine(target: str, path: Path, card: Card, on_cpu: ort.InferenceSession) -> Engine:
    module = check_target(target)
    if target in GPU_TARGETS and card.target not in GPU_TARGETS:
        raise UserError(f"{path} was made for {card.target}; export it again with --target {target}")
    return module.start(path, card, on_cpu)
