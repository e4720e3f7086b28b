"""Where a block's buffers lie: in its shared memory, or if that is full, in the GPU's slower, global memory."""

from llvmlite import ir

from runtime.engines.native.codegen.function import I64, POINTER
from runtime.engines.native.codegen.memory import BYTE, Buffer, Memory, Plan
from runtime.engines.native.gpu.threads import special_register
from runtime.engines.native.program import ALIGNMENT

SHARED = 3  # LLVM's number for that address space.
SMALL_BYTES = 8192  # The threads that read a buffer this small have no other work to hide their wait behind.


class BlockMemory(Memory):
    """The last argument of a function that uses it is the address of all the blocks' global memory."""

    def __init__(self, module: ir.Module, limit: int) -> None:
        super().__init__()
        self.limit = limit - limit % ALIGNMENT
        self.borders, self.shared_bytes = (self.limit,), 0
        self.reread: set[Buffer] = set()  # The values of these are each read many times.
        self._shared = ir.GlobalVariable(module, ir.ArrayType(BYTE, 0), "shared", SHARED)
        self._shared.align = ALIGNMENT
        self._global_bytes = ir.GlobalVariable(module, I64, "global_bytes")
        self._global_bytes.global_constant, self._global_bytes.linkage = True, "private"

    def finish(self) -> int:
        """Give every buffer its place, set `shared_bytes`, and return the bytes of global memory that a block needs."""
        size = super().finish()
        self.shared_bytes = min(size, self.limit)
        self._global_bytes.initializer = I64(size - self.shared_bytes)
        return size - self.shared_bytes

    def _locate(self, builder: ir.IRBuilder, offset: ir.Value) -> ir.Value:
        """The offset is a constant by the time that LLVM sees this, so only one of the two addresses is left."""
        border = I64(self.limit)
        own = builder.mul(special_register("ctaid.x"), builder.load(self._global_bytes))
        in_global = super()._locate(builder, builder.add(own, builder.sub(offset, border)))
        in_shared = builder.gep(builder.addrspacecast(self._shared, POINTER), [offset], source_etype=BYTE)
        return builder.select(builder.icmp_unsigned("<", offset, border), in_shared, in_global)

    def _orders(self, sizes: dict[Buffer, int]) -> list[list[Buffer]]:
        orders = [*super()._orders(sizes), sorted(sizes, key=sizes.__getitem__)]
        return orders + [sorted(order, key=lambda each: not self._is_urgent(each)) for order in orders]

    def _cost(self, plan: Plan) -> tuple[int, ...]:
        offsets, size = plan
        left_out = [each for each, offset in offsets.items() if offset >= self.limit]
        return sum(map(self._is_urgent, left_out)), sum(map(self.capacity, left_out)), size

    def _is_urgent(self, buffer: Buffer) -> bool:
        return buffer in self.reread or buffer.array.nbytes <= SMALL_BYTES
