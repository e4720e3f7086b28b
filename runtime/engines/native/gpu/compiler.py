"""From the bytes of a model file to PTX: one kernel, in which a block of threads takes a window through every layer."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from llvmlite import ir

from runtime.engines.native.codegen.function import FLOAT, I32, POINTER, current, writing
from runtime.engines.native.codegen.processors import PORTABLE, Processor
from runtime.engines.native.codegen.tensor import View, assign
from runtime.engines.native.compiler import Compute, Machine, argument, optimised, reporting_damage
from runtime.engines.native.errors import require
from runtime.engines.native.gpu import lookup, matmul, reduce, threads
from runtime.engines.native.gpu.memory import BlockMemory
from runtime.engines.native.lowering import lower as lower_with
from runtime.engines.native.operators import OPERATORS as CPU_OPERATORS
from runtime.engines.native.operators import Operator, quantized
from runtime.engines.native.operators.reductions import top_k
from runtime.engines.native.program import KERNEL, THREADS, Program

PTX = Machine("nvptx64-nvidia-cuda", "sm_52", "")  # The driver compiles this for the GPU that it has, and keeps that.
KERNELS: list[Callable] = [threads.fill_rows, reduce.reduce_rows, matmul.float_product, matmul.repeated_product]
GPU = Processor("CUDA", (), 1, 0, PORTABLE.product, is_gpu=True, kernels={each.__name__: each for each in KERNELS})
# Integer products and the operators from outside the standard set have loops for one thread only.
OPERATORS: dict[str, Operator] = {
    **{name: each for name, each in CPU_OPERATORS.items() if "." not in name and name not in quantized.OPERATORS},
    **{name: CPU_OPERATORS[name] for name in ("DequantizeLinear", "QuantizeLinear")},
    "Gather": lookup.gather,
    "GatherElements": lookup.gather_elements,
    "TopK": partial(top_k, reduce.sort),
    "Where": lookup.choose,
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
        output = compute(_widened(onnx.load_from_string(content)), samples.copy())
        require(output.shape == answers.shape, "it does not map windows to one probability per class")
        assign(answers, output)
        current().builder.ret_void()
    shared_bytes, global_bytes = memory.finish_both()
    return Program(assemble(module), 0, bytes(memory.constants), global_bytes, GPU.name, window, classes, shared_bytes)


def assemble(module: ir.Module) -> bytes:
    """Turn `module` into PTX."""
    target, parsed = optimised(module, PTX)
    return target.emit_assembly(parsed).encode()


def _own_row(rows: ir.Value, length: int) -> View:
    block = threads.special_register("ctaid.x")
    return argument(current().builder.gep(rows, [block], source_etype=ir.ArrayType(FLOAT, length)), (1, length))


def _widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn float16 into float32, in which these kernels are no slower."""
    attributes = [each for node in model.graph.node for each in node.attribute]
    for tensor in (*model.graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == onnx.TensorProto.FLOAT16 and tensor.data_location != onnx.TensorProto.EXTERNAL:
            values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for each in attributes:
        if (each.name, each.i) == ("to", onnx.TensorProto.FLOAT16):
            each.i = onnx.TensorProto.FLOAT
    return model
