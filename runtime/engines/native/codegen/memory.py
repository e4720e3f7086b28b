"""Where buffers lie: constants in one block, and everything else in one arena whose space is reused."""

from dataclasses import dataclass
from functools import cached_property

from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.errors import support
from runtime.engines.native.program import ALIGNMENT

MAX_ARENA_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class Buffer:
    array: NDArray  # contiguous; it holds a constant's values, and otherwise only stands for the space
    constant: bool = False
    argument: ir.Value | None = None  # its address, if it is the caller's memory

    @property
    def capacity(self) -> int:
        """Give the bytes that may be read. Our own buffers are padded, so that bytes can be read four at a time."""
        return self.array.nbytes if self.argument else (self.array.nbytes + 2) // ALIGNMENT * ALIGNMENT + ALIGNMENT

    @cached_property
    def content(self) -> bytes:
        """Give a constant's bytes, with their padding."""
        return self.array.tobytes().ljust(self.capacity, b"\0")


@dataclass
class _Lifetime:
    offset: ir.GlobalVariable  # a constant that gets its value when all lifetimes are known
    first: int
    last: int


class Memory:
    """The last two arguments of a function that uses it are the addresses of the constants and of the arena."""

    def __init__(self) -> None:
        self.constants = bytearray()
        self.step = 0  # the node being compiled; space changes hands only between nodes, so never inside a loop
        self._offsets: dict[bytes, int] = {}
        self._lifetimes: dict[Buffer, _Lifetime] = {}

    def address(self, builder: ir.IRBuilder, buffer: Buffer) -> ir.Value:
        """Return the address of `buffer`, and note that this step uses it."""
        (*_, constants, arena), byte, word = builder.function.args, ir.IntType(8), ir.IntType(64)
        if buffer.argument:
            return buffer.argument
        if buffer.constant:
            if buffer.content not in self._offsets:
                self._offsets[buffer.content] = len(self.constants)
                self.constants += buffer.content
            return builder.gep(constants, [word(self._offsets[buffer.content])], source_etype=byte)
        if buffer not in self._lifetimes:
            offset = ir.GlobalVariable(builder.module, word, f"offset{len(self._lifetimes)}")
            offset.global_constant, offset.linkage = True, "private"
            self._lifetimes[buffer] = _Lifetime(offset, self.step, self.step)
        self._lifetimes[buffer].last = self.step
        return builder.gep(arena, [builder.load(self._lifetimes[buffer].offset)], source_etype=byte)

    def plan_arena(self) -> int:
        """Put each buffer at the lowest offset that is free for its whole lifetime, and return the arena's size."""
        live: list[tuple[int, int, int]] = []  # start, stop and last step
        size = 0
        for buffer, lifetime in self._lifetimes.items():
            live, offset = sorted(each for each in live if each[2] >= lifetime.first), 0
            for start, stop, _ in live:
                if start < offset + buffer.capacity:
                    offset = stop
            live.append((offset, offset + buffer.capacity, lifetime.last))
            lifetime.offset.initializer = ir.IntType(64)(offset)
            size = max(size, offset + buffer.capacity)
        support(size <= MAX_ARENA_BYTES, "a graph that needs over 1 GB per window")
        return size
