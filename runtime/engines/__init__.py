"""One contract for every way of running a model file."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Protocol

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from runtime.card import Card

TARGETS = ("cpu", "cuda", "tensorrt")


class Engine(Protocol):
    description: str  # what really runs
    largest_batch: int

    def run(self, windows: Floats) -> Floats:
        """Probabilities, in a new array, for 1 to `largest_batch` contiguous windows."""


def open_engine(target: str, path: Path, card: Card, threads: int) -> Engine:
    if target not in TARGETS:
        raise UserError(f"no target {target!r}; choose from {', '.join(TARGETS)}")
    if target != "cpu" and card.target not in TARGETS[1:]:
        raise UserError(f"{path} was made for {card.target}; export it again with --target {target}")
    start: Callable[[Path, Card, int], Engine] = import_module(f"runtime.engines.{target}").start
    return start(path, card, threads)
