"""Where buffers lie: constants in one block, and everything else in one arena whose space is reused."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from operator import itemgetter

from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.errors import support
from runtime.engines.native.program import ALIGNMENT

MAX_ARENA_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Buffer:
    array: NDArray  # It is contiguous, and holds a constant's values. Otherwise it only stands for the space.
    constant: bool = False
    argument: ir.Value | None = None  # Its address, if it is the caller's memory.


class Arena(ABC):
    """Knows in which steps each buffer is used, so that others can have its space in the rest."""

    alignment = ALIGNMENT

    def __init__(self) -> None:
        self.step = 0  # The node that is being compiled. Space changes hands only between nodes, so never in a loop.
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

    def plan(self) -> tuple[dict[Buffer, int], int]:
        """Return each buffer's offset and the arena's size, from the best of a few orders of placing them."""
        sizes, spans = {each: self.capacity(each) for each in self.lifetimes}, self.lifetimes
        by_size = sorted(sizes, key=lambda each: -sizes[each])
        by_area = sorted(sizes, key=lambda each: sizes[each] * (spans[each][0] - spans[each][1] - 1))
        offsets, size = min((self._place(order, sizes) for order in (by_size, by_area, list(sizes))), key=itemgetter(1))
        support(size <= MAX_ARENA_BYTES, "a graph that needs over 1 GB per window")
        return offsets, size

    def _place(self, order: list[Buffer], sizes: dict[Buffer, int]) -> tuple[dict[Buffer, int], int]:
        """Put each buffer in turn at the lowest offset that is free for its whole lifetime."""
        offsets: dict[Buffer, int] = {}
        for buffer in order:
            (first, last), offset = self.lifetimes[buffer], 0
            rivals = (each for each in offsets if self.lifetimes[each][0] <= last and first <= self.lifetimes[each][1])
            for start, size in sorted((offsets[each], sizes[each]) for each in rivals):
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
        (*_, constants, arena), byte, word = builder.function.args, ir.IntType(8), ir.IntType(64)
        if buffer.argument:
            return buffer.argument
        if buffer.constant:
            return builder.gep(constants, [word(self._constant_offset(buffer))], source_etype=byte)
        if buffer not in self._in_arena:
            offset = self._in_arena[buffer] = ir.GlobalVariable(builder.module, word, f"offset{len(self._in_arena)}")
            offset.global_constant, offset.linkage = True, "private"
        self.use(buffer)
        return builder.gep(arena, [builder.load(self._in_arena[buffer])], source_etype=byte)

    def finish(self) -> int:
        """Give every buffer its place, and return the arena's size."""
        offsets, size = self.plan()
        for buffer, offset in offsets.items():
            self._in_arena[buffer].initializer = ir.IntType(64)(offset)
        return size

    def _constant_offset(self, buffer: Buffer) -> int:
        if buffer not in self._in_constants:
            content = buffer.array.tobytes().ljust(self.capacity(buffer), b"\0")
            if content not in self._by_content:
                self._by_content[content] = len(self.constants)
                self.constants += content
            self._in_constants[buffer] = self._by_content[content]
        return self._in_constants[buffer]
