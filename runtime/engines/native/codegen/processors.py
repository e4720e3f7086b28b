"""All that differs between processors: the vector registers, and the instructions that multiply bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce

from llvmlite import ir

# It takes a builder, a total, activations and signed weights, and adds their products to each 32-bit lane of the total.
Dot = Callable[..., ir.Value]


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic `name`. LLVM completes the names of those that are overloaded."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=signature), arguments)


def _as_bytes(builder: ir.IRBuilder, *words: ir.Value) -> list[ir.Value]:
    return [builder.bitcast(each, ir.VectorType(ir.IntType(8), 4 * each.type.count)) for each in words]


def _one_instruction(name: str, builder: ir.IRBuilder, total: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    return intrinsic(builder, name, total.type, total, *_as_bytes(builder, x, weights))


def _avx2_dot(builder: ir.IRBuilder, total: ir.Value, *factors: ir.Value) -> ir.Value:
    """Take activations and weights once or twice. Two sets are added in 16 bits, which saves a multiplication."""
    shorts, sets = ir.VectorType(ir.IntType(16), 16), zip(factors[::2], factors[1::2], strict=True)
    pairs = (intrinsic(builder, "x86.avx2.pmadd.ub.sw", shorts, *_as_bytes(builder, *each)) for each in sets)
    sums = intrinsic(builder, "x86.avx2.pmadd.wd", total.type, reduce(builder.add, pairs), shorts([1] * 16))
    return builder.add(total, sums)


def _neon_dot(builder: ir.IRBuilder, total: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    shorts, factors, products = ir.VectorType(ir.IntType(16), 8), _as_bytes(builder, x, weights), []
    for first in (0, 8):
        half = ir.VectorType(ir.IntType(32), 8)(list(range(first, first + 8)))
        halves = (builder.shuffle_vector(each, each, half) for each in factors)
        products.append(intrinsic(builder, "aarch64.neon.smull.v8i16", shorts, *halves))
    pairs = intrinsic(builder, "aarch64.neon.addp.v8i16", shorts, *products)
    return builder.add(total, intrinsic(builder, "aarch64.neon.saddlp.v4i32.v8i16", total.type, pairs))


def _portable_dot(builder: ir.IRBuilder, total: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    def signed_byte(words: ir.Value, byte: int) -> ir.Value:
        return builder.ashr(builder.shl(words, words.type(8 * byte)), words.type(24))

    for byte in range(4):
        total = builder.add(total, builder.mul(signed_byte(x, byte), signed_byte(weights, byte)))
    return total


@dataclass(frozen=True)
class ByteProduct:
    dot: Dot
    activations: str  # The type that it reads them in. Weights are signed, and as wide.
    max_weight: int = 128  # Past this size, a sum of two products overflows 16 bits.
    takes_two_steps: bool = False  # Whether `dot` can add two steps' products in 16 bits.


@dataclass(frozen=True)
class Processor:
    name: str
    features: tuple[str, ...]  # those that it needs, by LLVM's names
    lanes: int  # of float32 in a register
    registers: int  # that a matrix product may fill
    product: ByteProduct
    small_product: ByteProduct | None = None  # A quicker one that takes more memory, for small matrices.
    is_gpu: bool = False
    interleaved: int = 1  # The registers that an elementwise loop fills side by side, to hide their latency.
    kernels: Mapping[Callable, Callable] = field(default_factory=dict)  # Its own forms of `replaceable` kernels.

    @property
    def is_microcontroller(self) -> bool:
        """Whether it has no vectors, and keeps integers in a few general registers."""
        return self.lanes == 1 and not self.is_gpu


def _fused(name: str, activations: str) -> ByteProduct:
    return ByteProduct(partial(_one_instruction, name), activations)


_AVX2_PRODUCT = ByteProduct(_avx2_dot, "uint8", max_weight=64, takes_two_steps=True)
PORTABLE = Processor("portable", (), 4, 12, ByteProduct(_portable_dot, "int8"))
PROCESSORS = (  # the quickest first
    Processor("AVX-512 VNNI", ("avx512vnni", "avx512bw"), 16, 32, _fused("x86.avx512.vpdpbusd.512", "uint8")),
    Processor("AVX-VNNI", ("avxvnni", "fma"), 8, 16, _fused("x86.avx512.vpdpbusd.256", "uint8")),
    Processor("AVX2", ("avx2", "fma"), 8, 15, _AVX2_PRODUCT, interleaved=4),
    Processor("NEON dot product", ("dotprod",), 4, 32, _fused("aarch64.neon.sdot.v4i32.v16i8", "int8")),
    Processor("NEON", ("fp-armv8", "neon"), 4, 28, ByteProduct(_neon_dot, "int8", max_weight=127)),
    PORTABLE,
)


def best_processor(features: str) -> Processor:
    """Choose the quickest form that LLVM's `features`, such as "+avx2,-avxvnni", allow."""
    present = set(features.split(","))
    return next(each for each in PROCESSORS if all(f"+{name}" in present for name in each.features))
