"""Where buffers lie: constants in one block, and everything else in one arena whose space is reused."""

from dataclasses import dataclass

from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.errors import support

ALIGNMENT = 64  # a cache line, and the widest vector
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


@dataclass
class _Lifetime:
    offset: ir.GlobalVariable  # a constant that gets its value when all lifetimes are known
    first: int
    last: int


class Memory:
    def __init__(self, builder: ir.IRBuilder, constants: ir.Value, arena: ir.Value) -> None:
        self.constants = bytearray()
        self.step = 0  # the node being compiled; space changes hands only between nodes, so never inside a loop
        self._builder, self._constants, self._arena = builder, constants, arena
        self._offsets: dict[Buffer, int] = {}
        self._lifetimes: dict[Buffer, _Lifetime] = {}

    def address(self, buffer: Buffer) -> ir.Value:
        """Return the address of `buffer`, and note that this step uses it."""
        builder, byte, word = self._builder, ir.IntType(8), ir.IntType(64)
        if buffer.argument:
            return buffer.argument
        if buffer.constant:
            if buffer not in self._offsets:
                self._offsets[buffer] = len(self.constants)
                self.constants += buffer.array.tobytes().ljust(buffer.capacity, b"\0")
            return builder.gep(self._constants, [word(self._offsets[buffer])], source_etype=byte)
        if buffer not in self._lifetimes:
            offset = ir.GlobalVariable(builder.module, word, f"offset{len(self._lifetimes)}")
            offset.global_constant, offset.linkage = True, "private"
            self._lifetimes[buffer] = _Lifetime(offset, self.step, self.step)
        self._lifetimes[buffer].last = self.step
        return builder.gep(self._arena, [builder.load(self._lifetimes[buffer].offset)], source_etype=byte)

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
