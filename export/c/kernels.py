"""What a microcontroller does differently from the native engine: it calls the few inner loops of kernels.c."""

from functools import partial

import numpy as np
from llvmlite import ir

from runtime.engines.native.codegen.function import I32, current, loops
from runtime.engines.native.codegen.processors import ByteProduct, Processor
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, apply, assign, constant
from runtime.engines.native.codegen.vector import Vector, vector_of
from runtime.engines.native.errors import support
from runtime.engines.native.kernels.trees import Forest
from runtime.engines.native.operators import OPERATORS as NATIVE_OPERATORS
from runtime.engines.native.operators import Operator
from runtime.engines.native.operators.quantized import per_channel
from runtime.engines.native.operators.reductions import top_k
from runtime.engines.native.operators.trees import tree_ensemble

VOID = ir.VoidType()


def _call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder, signature = current().builder, ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments)


def _whole(x: View) -> ir.Value:
    return x.pointer((), x.array.nbytes)


def _dot(name: str, _builder: ir.IRBuilder, total: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    return _call(name, total.type, total, x, weights)


def _quantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    zero = zero or constant(0, np.uint8)
    support(zero.dtype == np.uint8 and zero.size == 1, "quantization other than to uint8 with one zero point")

    def quantize(value: Vector, gain: Vector) -> Vector:
        integer = _call("to_byte", vector_of(I32), (value * gain).value, I32(zero.value.item()))
        return Vector(current().builder.sitofp(integer, value.value.type))

    return apply(quantize, x, per_channel(constant(1 / scale.value), x, axis), dtype=np.uint8)


def _sort(x: Tensor) -> Tensor:
    assign(result := allocate(x.shape), x)
    for row in loops(x.shape[:-1]):
        _call("sort", VOID, _whole(result.at(*row).stored()), I32(x.shape[-1]))
    return result


def _sum_of_leaves(x: Tensor, forest: Forest) -> Tensor:
    """Indices take 16 bits unless the forest is too large for that."""
    x, result = x.contiguous(), allocate((x.shape[0], forest.targets))
    bits = 16 if max(len(forest.features) + len(forest.leaf_weights), x.shape[1]) < 2**15 else 32
    indices = (
        constant(each, f"int{bits}") for each in (forest.roots, forest.features, forest.children, forest.leaf_targets)
    )
    tables = [*indices, constant(forest.thresholds), constant(forest.leaf_weights)]
    assign(result, constant(0, np.float32))
    for (row,) in loops(x.shape[:1]):
        pointers = (_whole(each.stored()) for each in (x.at(row), result.at(row), *tables))
        _call(f"add_leaves_{bits}", VOID, *pointers, I32(len(forest.roots)), I32(len(forest.features)))
    return result


# Its integers go two or four to a register, as the Cortex-M4's SMLAD takes them. Its FPU has 32 registers.
MICROCONTROLLER = Processor(
    "C", (), 1, 26, ByteProduct(partial(_dot, "dot_bytes"), "int8"), ByteProduct(partial(_dot, "dot_halves"), "int16")
)
OPERATORS: dict[str, Operator] = {
    **NATIVE_OPERATORS,
    "QuantizeLinear": _quantize_linear,
    "TopK": partial(top_k, _sort),
    "ai.onnx.ml.TreeEnsemble": partial(tree_ensemble, _sum_of_leaves),
}
