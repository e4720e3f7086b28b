"""From the bytes of a model file to PTX: one kernel, in which a block of threads takes a window through every layer."""

from collections.abc import Callable
from functools import partial

import onnx
from llvmlite import ir

from runtime.engines.native.codegen.function import FLOAT, I32, POINTER, current, writing
from runtime.engines.native.codegen.processors import PORTABLE, Processor
from runtime.engines.native.codegen.tensor import View, assign, fill_rows
from runtime.engines.native.compiler import Compute, Machine, argument, optimised, reporting_damage
from runtime.engines.native.errors import require
from runtime.engines.native.gpu import half, lookup, matmul, reduce, threads
from runtime.engines.native.gpu.memory import BlockMemory
from runtime.engines.native.kernels.matmul import float_product, repeated_product
from runtime.engines.native.kernels.reduce import reduce_rows
from runtime.engines.native.lowering import lower as lower_with
from runtime.engines.native.operators import OPERATORS as CPU_OPERATORS
from runtime.engines.native.operators import Operator, quantized
from runtime.engines.native.operators.reductions import top_k
from runtime.engines.native.program import KERNEL, THREADS, Program

PTX = Machine("nvptx64-nvidia-cuda", "sm_52", "")  # The driver compiles this for the GPU that it has, and keeps that.
KERNELS: dict[Callable, Callable] = {
    fill_rows: threads.fill_rows,
    reduce_rows: reduce.reduce_rows,
    float_product: matmul.float_product,
    repeated_product: matmul.repeated_product,
}
GPU = Processor("CUDA", (), 1, 0, PORTABLE.product, is_gpu=True, kernels=KERNELS)
# Integer products and the operators from outside the standard set have loops for one thread only.
OPERATORS: dict[str, Operator] = {
    **{name: each for name, each in CPU_OPERATORS.items() if "." not in name and name not in quantized.OPERATORS},
    **{name: CPU_OPERATORS[name] for name in ("DequantizeLinear", "QuantizeLinear")},
    "Gather": lookup.gather,
    "GatherElements": lookup.gather_elements,
    "TopK": partial(top_k, reduce.sort),
    "Where": lookup.choose,
    half.ROUND: half.round_to_half,
}
lower = partial(lower_with, operators=OPERATORS)


def compile_graph(content: bytes, window: int, classes: int, shared_limit: int, compute: Compute = lower) -> Program:
    """Compile as for a CPU, but for a GPU that gives a block `shared_limit` bytes of shared memory."""
    module = ir.Module()
    memory = BlockMemory(module, shared_limit)
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER] * 4), KERNEL)
    for setting, value in ("kernel", 1), ("maxntidx", THREADS), ("minctasm", 1):
        module.add_named_metadata("nvvm.annotations", [kernel, setting, I32(value)])
    with reporting_damage(), writing(kernel, GPU, memory):
        samples, answers = map(_own_row, kernel.args, (window, classes))
        # The samples lie in the host's memory, so they are read only once.
        output = compute(half.widened(onnx.load_from_string(content)), samples.copy())
        require(output.shape == answers.shape, "it does not map windows to one probability per class")
        assign(answers, output)
        current().builder.ret_void()
    global_bytes, shared_bytes = memory.finish(), memory.shared_bytes
    return Program(assemble(module), 0, bytes(memory.constants), global_bytes, GPU.name, window, classes, shared_bytes)


def assemble(module: ir.Module) -> bytes:
    """Turn `module` into PTX."""
    target, parsed = optimised(module, PTX)
    return target.emit_assembly(parsed).encode()


def _own_row(rows: ir.Value, length: int) -> View:
    block = threads.special_register("ctaid.x")
    return argument(current().builder.gep(rows, [block], source_etype=ir.ArrayType(FLOAT, length)), (1, length))
