"""The engines that run model files. A target is a kind of file, and an engine is what runs it.

An engine is a module with two functions. `check()` raises `UserError` if it cannot run on this machine, and
`start(file, threads)` returns an `Engine` for a `ModelFile`. That may also have `time_layers(file, windows)`, which
returns a list of `Layer`s.
"""

from collections.abc import Iterable
from importlib import import_module
from math import isfinite
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from firmware_bridge import Floats, UserError
from runtime.model_file import ModelFile


class EngineSpec(NamedTuple):
    """Where an engine's code is, the target that it is made for, and the other targets whose files it takes."""

    module: str
    target: str
    also_runs: tuple[str, ...] = ()
    on_gpu: bool = False
    fallback: str | None = None  # It takes over if this engine is the default, and is `Unsuitable`.


# A file's default engine is the first that is made for its target, or else the first that takes it.
ENGINES = {
    "native": EngineSpec(".native", "cpu", also_runs=("c",), fallback="onnxruntime"),
    "onnxruntime": EngineSpec(".onnxruntime_cpu", "cpu", also_runs=("c", "cuda", "tensorrt")),
    "cuda": EngineSpec(".cuda", "cuda", also_runs=("tensorrt",), on_gpu=True),
    "native-cuda": EngineSpec(".native.gpu", "cuda", also_runs=("tensorrt",), on_gpu=True),
    "tensorrt": EngineSpec(".tensorrt", "tensorrt", also_runs=("cuda",), on_gpu=True),
}


class Unsuitable(UserError):
    """An engine cannot run on this machine, or cannot run a file that may be sound."""


class Layer(NamedTuple):
    """One step of a graph as an engine runs it."""

    operators: str
    shape: tuple[int, ...]  # Of its result, for one window.
    time: float  # In any unit, the same for all the layers of a graph.


class Engine(Protocol):
    """A model that is ready to run. `Model` checks shapes and takes the lock, so an engine does neither."""

    description: str  # What really runs.
    max_batch: int

    def run(self, windows: Floats) -> Floats:
        """Return new probabilities [n, classes] for contiguous windows [n, window], with n from 1 to `max_batch`.

        A bad sample must be refused, by calling `check_finite` on the samples or on a value that they carry into.
        """


def check_finite(values: Floats) -> None:
    """Raise `UserError` for a value that is not finite or whose square overflows. A product is the quickest pass."""
    if not isfinite(np.vdot(values, values)):
        raise UserError("a window holds a value that is not finite, or is absurdly large; leave it out")


def choose_output(float_outputs: Iterable[str]) -> str:
    """Name the output with the answers: `probabilities`, or else the first, since other exporters name it freely."""
    return min(float_outputs, key=lambda name: name != "probabilities")


def default_engine(target: str) -> str:
    """Return the name of the engine that runs the files of `target` unless the user chooses another."""
    if not (names := engines_for(target)):
        raise UserError(f"no target {target!r}; choose from {', '.join(sorted({e.target for e in ENGINES.values()}))}")
    return min(names, key=lambda name: ENGINES[name].target != target)


def engines_for(target: str) -> list[str]:
    """Return the names of all engines that take the files of `target`."""
    return [name for name, spec in ENGINES.items() if target in (spec.target, *spec.also_runs)]


def check_engine(name: str) -> ModuleType:
    """Return the engine's module, or raise `UserError` with the reason why it cannot run on this machine."""
    if name not in ENGINES:
        raise UserError(f"no engine {name!r}; choose from {', '.join(ENGINES)}")
    module = import_module(ENGINES[name].module, __name__)
    module.check()
    return module


def start_engine(name: str, file: ModelFile, threads: int) -> Engine:
    """Start the named engine on `file`."""
    module = check_engine(name)
    if name not in engines_for(file.card.target):
        target = ENGINES[name].target
        raise Unsuitable(f"{file.path} was made for {file.card.target}; export it again with --target {target}")
    return module.start(file, threads)


def start_default_engine(target: str, file: ModelFile, threads: int) -> Engine:
    """Start the default engine of `target`, or else its fallback, whose description then gives the reason."""
    name = default_engine(target)
    try:
        return start_engine(name, file, threads)
    except Unsuitable as reason:
        if not (fallback := ENGINES[name].fallback):
            raise
        try:
            check_engine(fallback)
        except UserError as error:
            raise type(error)(f"{reason}. Without that, {error}") from None
        engine = start_engine(fallback, file, threads)
        engine.description += f" ({reason})"
        return engine
