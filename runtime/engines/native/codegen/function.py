"""The LLVM function that is being written: its loops, its variables and its bounded indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import wraps
from typing import ParamSpec, TypeVar

from llvmlite import ir

from runtime.engines.native.codegen.memory import Arena
from runtime.engines.native.codegen.processors import Processor

I32, I64, FLOAT, POINTER = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType()
LONG_LOOP = 1000  # On a microcontroller, a loop of more turns is worth the flash that unrolling takes.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Function:
    preamble: ir.IRBuilder  # LLVM wants variables declared in the first block
    builder: ir.IRBuilder
    processor: Processor
    memory: Arena


_current: ContextVar[Function] = ContextVar("function")
current = _current.get


@contextmanager
def writing(function: ir.Function, processor: Processor, memory: Arena) -> Iterator[None]:
    """Make `function` the one that kernels write to."""
    function.attributes.add("nounwind")
    preamble, builder = (ir.IRBuilder(function.append_basic_block()) for _ in range(2))
    preamble.position_before(preamble.branch(builder.block))
    with _as_current(Function(preamble, builder, processor, memory)):
        yield


def widened(lanes: int) -> AbstractContextManager[None]:
    """Write vectors of several registers. LLVM splits each operation, so their chains of work run side by side."""
    return _as_current(replace(current(), processor=replace(current().processor, lanes=lanes)))


@contextmanager
def _as_current(function: Function) -> Iterator[None]:
    token = _current.set(function)
    try:
        yield
    finally:
        _current.reset(token)


def replaceable(kernel: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a processor bring its own form of `kernel`, as a GPU does to share the work between its threads."""

    @wraps(kernel)
    def write(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return current().processor.kernels.get(write, kernel)(*arguments, **keywords)

    return write


@dataclass(frozen=True)
class Index:
    """An integer that is known only at run time, with the bounds that let every access be checked beforehand."""

    value: ir.Value
    low: int
    high: int

    @staticmethod
    def of(position: Position) -> Index:
        """Return `position` as an index, even if it is a constant."""
        return position if isinstance(position, Index) else Index(I64(position), position, position)

    def __add__(self, position: Position) -> Index:
        other = Index.of(position)
        value = self.value if position == 0 else current().builder.add(self.value, other.value)
        return Index(value, self.low + other.low, self.high + other.high)

    def __mul__(self, factor: int) -> Position:
        if factor == 0:
            return 0
        return Index(current().builder.mul(self.value, I64(factor)), *sorted((self.low * factor, self.high * factor)))

    __radd__ = __add__


Position = Index | int


class Variable:
    """A value that changes from one turn of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, initial: ir.Value) -> None:
        self._slot = current().preamble.alloca(initial.type)
        self.set(initial)

    def get(self) -> ir.Value:
        """Read the value."""
        return current().builder.load(self._slot)

    def set(self, value: ir.Value) -> None:
        """Replace the value."""
        current().builder.store(value, self._slot)


@contextmanager
def repeat(count: ir.Value) -> Iterator[ir.Value]:
    """Run the block `count` times, which must be at least once, and give it the number of each turn."""
    builder, counter = current().builder, Variable(I64(0))
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    yield counter.get()
    counter.set(builder.add(counter.get(), I64(1)))
    builder.cbranch(builder.icmp_unsigned("==", counter.get(), count), after, body)
    builder.position_at_end(after)


def loop(count: int) -> Iterator[Position]:
    """Write a loop from 0 to `count`. The body of the Python `for` runs once, and becomes the body of that loop."""
    if count <= 1:
        yield from range(count)
        return
    with repeat(I64(count)) as turn:
        yield Index(turn, 0, count - 1)


def zigzag(count: int) -> Iterator[Position]:
    """Write a loop like `loop`, which runs backwards every other time, and so starts on what is still in the cache."""
    function = current()
    if function.processor.is_microcontroller:  # It has no cache.
        yield from loop(count)
        return
    builder, direction = function.builder, function.preamble.alloca(I64)
    function.preamble.store(I64(0), direction)
    backwards = builder.load(direction)
    builder.store(builder.not_(backwards), direction)
    for turn in map(Index.of, loop(count)):
        yield Index(builder.add(builder.xor(turn.value, backwards), builder.and_(backwards, I64(count))), 0, count - 1)


def loops(shape: Sequence[int]) -> Iterator[tuple[Position, ...]]:
    """Write one nested loop per axis of `shape`."""
    if not shape:
        yield ()
        return
    for first in loop(shape[0]):
        for rest in loops(shape[1:]):
            yield first, *rest


def spans(length: int, width: int) -> Iterator[tuple[Position, int]]:
    """Cover `length` with (start, size) pairs: a loop over the spans of full `width`, and then the remainder."""
    for span in loop(length // width):
        yield span * width, width
    if remainder := length % width:
        yield length - remainder, remainder


def unrolled(length: int, width: int, steps: int) -> Iterator[tuple[Position, int]]:
    """Do as `spans`, but take several `steps` in each turn on a microcontroller, which pays for every branch."""
    if not current().processor.is_microcontroller:
        return spans(length, width)
    return ((start + offset, 1) for start, count in spans(length, steps) for offset in range(count))
