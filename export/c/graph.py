"""Compiles a model file's graph to the two C functions of its library."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from llvmlite import ir

from export.c.kernels import MICROCONTROLLER, OPERATORS, VOID
from export.c.memory import Tables, UnionArena
from export.c.printer import print_body
from export.c.samples import sample_type, window_scale
from firmware_bridge import UserError
from firmware_bridge.text import first_line
from runtime import Card
from runtime.engines.native.codegen.function import writing
from runtime.engines.native.codegen.memory import Buffer
from runtime.engines.native.codegen.tensor import Tensor, View, apply, assign, constant
from runtime.engines.native.codegen.vector import Vector, clip, log
from runtime.engines.native.errors import UnsupportedGraph
from runtime.engines.native.kernels.reduce import SUM, reduce
from runtime.engines.native.lowering import lower


class Function(NamedTuple):
    """The statements of a function that works in the union `memory`, and the bytes that this needs."""

    body: str
    memory_bytes: int
    window_offset: int = 0  # In samples, if the window lies there too.


class Compiled(NamedTuple):
    """A graph as C. Both functions write `probabilities`."""

    tables: Tables
    predict: Function  # It reads the caller's `samples`.
    judge: Function  # It reads the detector's window, and also writes the `log_odds` of an attack.


def compile_to_c(content: bytes, card: Card) -> Compiled:
    """Compile a graph, or raise `UserError` with what C lacks for it."""
    model, tables = onnx.load_from_string(content), Tables()

    def predict(argument: Callable[..., View], _memory: UnionArena) -> None:
        samples = argument("samples", card.window)
        assign(argument("probabilities", len(card.classes)), lower(model, samples, operators=OPERATORS))

    def judge(argument: Callable[..., View], memory: UnionArena) -> Buffer:
        array = np.empty((1, card.window), sample_type(card))
        window, (step, offset) = View(Buffer(array), array), window_scale(card)
        # Unless windows overlap, the space of the samples is free once the first layers have read them.
        memory.lifetimes[window.buffer] = 0, math.inf if card.default_hop < card.window else 0
        samples = window if window.dtype == np.float32 else apply(lambda value: value * step + offset, window)
        answers = lower(model, samples, operators=OPERATORS).stored()
        assign(argument("probabilities", len(card.classes)), answers)
        assign(argument("log_odds", 1), _log_odds(answers, card))
        return window.buffer

    try:
        return Compiled(tables, _function(predict, tables), _function(judge, tables))
    except UnsupportedGraph as feature:
        raise UserError(f"the target c lacks {feature}, which {card.model} needs; use --target cpu") from None
    except ValueError as fault:
        raise UserError(f"the target c cannot compile {card.model} ({first_line(fault)}); use --target cpu") from None


def _log_odds(probabilities: Tensor, card: Card) -> Tensor:
    """The graph's own logarithm needs no library, whose `logf` may work in double precision."""
    is_hostile = constant(np.isin(card.classes, card.hostile), np.float32)
    hostile = reduce(apply(lambda value, mask: value * mask, probabilities, is_hostile), SUM)
    return apply(lambda share: log(clip(share, 1e-9, 1) / clip(Vector.of(1) - share, 1e-9, 1)), hostile)


def _function(write: Callable[[Callable[..., View], UnionArena], Buffer | None], tables: Tables) -> Function:
    function, memory = ir.Function(ir.Module(), ir.FunctionType(VOID, []), "graph"), UnionArena()

    def argument(name: str, length: int) -> View:
        array = np.empty((1, length), np.float32)
        return View(Buffer(array, argument=ir.Argument(function, VOID, name)), array)

    with writing(function, MICROCONTROLLER, memory):
        window = write(argument, memory)
    offsets, size = memory.plan()

    def locate(buffer: Buffer) -> tuple[str, int]:
        if buffer.constant:
            padding = (memory.capacity(buffer) - buffer.array.nbytes) // buffer.array.itemsize
            return tables.name(np.pad(buffer.array.ravel(), (0, padding))), 0
        return (buffer.argument.name, 0) if buffer.argument else (f"memory->{buffer.array.dtype.name}", offsets[buffer])

    return Function(
        print_body(function, locate), max(size, 4), offsets[window] // window.array.itemsize if window else 0
    )
