"""Where buffers lie: constants in one block, and everything else in one arena whose space is reused."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.errors import support
from runtime.engines.native.program import ALIGNMENT

BYTE = ir.IntType(8)
MAX_ARENA_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Buffer:
    array: NDArray  # It is contiguous, and holds a constant's values. Otherwise it only stands for the space.
    constant: bool = False
    argument: ir.Value | None = None  # Its address, if it is the caller's memory.


Plan = tuple[dict[Buffer, int], int]  # Each buffer's offset, and the size of the arena.


class Arena(ABC):
    """Knows in which steps each buffer is used, so that others can have its space in the rest."""

    alignment = ALIGNMENT
    borders: tuple[int, ...] = ()  # No buffer lies across these offsets.

    def __init__(self) -> None:
        self.step = 0  # It rises with each node. Space changes hands between steps, so it never rises in a loop.
        self.lifetimes: dict[Buffer, tuple[float, float]] = {}  # The first and the last step.

    @abstractmethod
    def address(self, builder: ir.IRBuilder, buffer: Buffer) -> ir.Value:
        """Return the address of `buffer`, and note that this step uses it."""

    def capacity(self, buffer: Buffer) -> int:
        """Give the bytes that may be read. Our own buffers are padded, so that bytes can be read four at a time."""
        padded = buffer.array.nbytes + max(4 - buffer.array.itemsize, 0)
        return buffer.array.nbytes if buffer.argument else math.ceil(padded / self.alignment) * self.alignment

    def use(self, buffer: Buffer) -> None:
        """Keep the space of `buffer` up to this step."""
        first, last = self.lifetimes.get(buffer, (self.step, self.step))
        self.lifetimes[buffer] = first, max(last, self.step)

    def plan(self) -> Plan:
        """Place the buffers in a few orders, and return the best plan."""
        sizes = {each: self.capacity(each) for each in self.lifetimes}
        offsets, size = min((self._place(order, sizes) for order in self._orders(sizes)), key=self._cost)
        support(size <= MAX_ARENA_BYTES, "a graph that needs over 1 GB per window")
        return offsets, size

    def _orders(self, sizes: dict[Buffer, int]) -> list[list[Buffer]]:
        spans = self.lifetimes
        by_area = sorted(sizes, key=lambda each: sizes[each] * (spans[each][0] - spans[each][1] - 1))
        return [sorted(sizes, key=lambda each: -sizes[each]), by_area, list(sizes)]

    def _cost(self, plan: Plan) -> tuple[int, ...]:
        return (plan[1],)

    def _place(self, order: list[Buffer], sizes: dict[Buffer, int]) -> Plan:
        """Put each buffer in turn at the lowest offset that is free for its whole lifetime."""
        offsets: dict[Buffer, int] = {}
        for buffer in order:
            (first, last), offset = self.lifetimes[buffer], 0
            rivals = (each for each in offsets if self.lifetimes[each][0] <= last and first <= self.lifetimes[each][1])
            taken = [(offsets[each], sizes[each]) for each in rivals] + [(border, 0) for border in self.borders]
            for start, size in sorted(taken):
                if start < offset + sizes[buffer]:
                    offset = max(offset, start + size)
            offsets[buffer] = offset
        return offsets, max((offset + sizes[buffer] for buffer, offset in offsets.items()), default=0)


class Memory(Arena):
    """The last two arguments of a function that uses it are the addresses of the constants and of the arena."""

    def __init__(self) -> None:
        super().__init__()
        self.constants = bytearray()
        self._by_content: dict[bytes, int] = {}
        self._in_constants: dict[Buffer, int] = {}
        self._in_arena: dict[Buffer, ir.GlobalVariable] = {}  # Each gets its value when all lifetimes are known.

    def address(self, builder: ir.IRBuilder, buffer: Buffer) -> ir.Value:
        constants, word = builder.function.args[-2], ir.IntType(64)
        if buffer.argument:
            return buffer.argument
        if buffer.constant:
            return builder.gep(constants, [word(self._constant_offset(buffer))], source_etype=BYTE)
        if buffer not in self._in_arena:
            offset = self._in_arena[buffer] = ir.GlobalVariable(builder.module, word, f"offset{len(self._in_arena)}")
            offset.global_constant, offset.linkage = True, "private"
        self.use(buffer)
        return self._locate(builder, builder.load(self._in_arena[buffer]))

    def finish(self) -> int:
        """Give every buffer its place, and return the arena's size."""
        offsets, size = self.plan()
        for buffer, offset in offsets.items():
            self._in_arena[buffer].initializer = ir.IntType(64)(offset)
        return size

    def _locate(self, builder: ir.IRBuilder, offset: ir.Value) -> ir.Value:
        return builder.gep(builder.function.args[-1], [offset], source_etype=BYTE)

    def _constant_offset(self, buffer: Buffer) -> int:
        if buffer not in self._in_constants:
            content = buffer.array.tobytes().ljust(self.capacity(buffer), b"\0")
            if content not in self._by_content:
                self._by_content[content] = len(self.constants)
                self.constants += content
            self._in_constants[buffer] = self._by_content[content]
        return self._in_constants[buffer]
