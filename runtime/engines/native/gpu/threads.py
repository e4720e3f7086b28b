"""Loops that the threads of a block share. Each ends in a barrier, so the next may read whatever it wrote."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from runtime.engines.native.codegen.function import I32, I64, Index, Position, current, loop, spans
from runtime.engines.native.codegen.processors import intrinsic
from runtime.engines.native.codegen.tensor import Place, Tensor, View
from runtime.engines.native.program import THREADS

WARP = 32  # This many threads run in step. Shared memory has as many banks, each of which serves one at a time.
LOADS_IN_FLIGHT = 16  # A thread that reads this many values before it uses any waits for memory only once.


def thread() -> Index:
    """Return the number of the running thread within its block."""
    return Index(special_register("tid.x"), 0, THREADS - 1)


def special_register(name: str) -> ir.Value:
    """Read one of PTX's special registers."""
    builder = current().builder
    return builder.zext(intrinsic(builder, f"nvvm.read.ptx.sreg.{name}", I32), I64)


def barrier() -> None:
    """Wait for all the threads of the block."""
    intrinsic(current().builder, "nvvm.barrier0", ir.VoidType())


@contextmanager
def below(position: Position, limit: int) -> Iterator[Index]:
    """Run the block only in the threads where `position` is under `limit`, and give it with that bound."""
    builder, index = current().builder, Index.of(position)
    if index.high < limit:
        yield index
        return
    with builder.if_then(builder.icmp_unsigned("<", index.value, I64(limit))):
        yield Index(index.value, index.low, limit - 1)


def at_most(position: Position, limit: int) -> Index:
    """Return the smaller of `position`, which is not negative, and `limit`."""
    builder, index = current().builder, Index.of(position)
    if index.high <= limit:
        return index
    smaller = intrinsic(builder, "umin.i32", I32, builder.trunc(index.value, I32), I32(limit))
    return Index(builder.zext(smaller, I64), 0, limit)


def unravel(number: Index, shape: Sequence[int]) -> Place:
    """Return the place of the element `number` in a tensor of `shape`. A GPU divides 32 bits far faster than 64."""
    builder, place = current().builder, list[Position]()
    rest = builder.trunc(number.value, I32)
    for axis, length in reversed(list(enumerate(shape))):
        position = builder.urem(rest, I32(length)) if math.prod(shape[:axis]) > 1 else rest
        place.insert(0, Index(builder.zext(position, I64), 0, length - 1) if length > 1 else 0)
        rest = builder.udiv(rest, I32(length))
    return place


def in_parallel(shape: Sequence[int]) -> Iterator[Place]:
    """Write a loop over every place of `shape`, in which neighbouring threads take neighbouring places."""
    count = math.prod(shape)
    for turn in loop(math.ceil(count / THREADS)):
        with below(thread() + turn * THREADS, count) as number:
            yield unravel(number, shape)
    barrier()


def fill_rows(rows: View, source: Tensor) -> None:
    """Compute `source` into `rows` of the same shape."""
    for start, size in spans(rows.size, THREADS * LOADS_IN_FLIGHT):
        with below(thread(), size) as own:
            numbers = [own + start + first for first in range(0, size, THREADS)]
            values = [source.load(unravel(at_most(number, rows.size - 1), rows.shape), 1) for number in numbers]
            for number, value in zip(numbers, values, strict=True):
                with below(number, rows.size) as inside:
                    rows.store(unravel(inside, rows.shape), 1, value)
    barrier()
