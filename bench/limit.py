"""The least time that this processor's arithmetic allows for a graph, however its memory and its code are arranged."""

import timeit
from functools import cache

import numpy as np
import onnx
from llvmlite import ir
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime.engines.native.codegen.function import FLOAT, I32, I64, POINTER, Variable, current, loop, writing
from runtime.engines.native.codegen.linker import link
from runtime.engines.native.codegen.memory import Memory
from runtime.engines.native.codegen.processors import best_processor
from runtime.engines.native.codegen.vector import Vector, vector_of
from runtime.engines.native.compiler import assemble, this_machine
from runtime.engines.native.executable import Executable
from runtime.engines.native.program import Program
from runtime.engines.onnxruntime_cpu import open_session

TOTALS, TURNS = 12, 100_000  # This many independent totals hide the latency of a multiply-add.
MOVES = {"Concat", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Transpose", "TreeEnsemble"}
PRODUCTS = {"Gemm", "MatMul", "MatMulInteger", "MatMulIntegerToFloat"}
WEIGHTS_AT = {"Conv": [1], "QLinearConv": [3], "LSTM": [1, 2], "DynamicQuantizeLSTM": [1, 2]}


def limit_us(content: bytes, window: Floats) -> float:
    """Return the time of the graph's arithmetic for `window` [1, n], at the highest rate that one core reaches.

    Products count their multiply-adds, less those by zeros. Any other arithmetic counts as one multiply-add per
    element, even an exponential. Moving data and walking trees count as nothing.
    """
    model, seconds = onnx.load_from_string(content), 0.0
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = dict(zip(names, open_session(model.SerializeToString()).run(names, {"samples": window}), strict=True))
    values |= {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer} | {"samples": window}
    varying = {"samples"}
    for node in model.graph.node:
        if varying & set(node.input):
            varying |= set(node.output) - {""}
            inputs, output = [values[name] for name in node.input if name], values[list(filter(None, node.output))[-1]]
            in_bytes = any(each.dtype == np.int8 and each.ndim > 1 for each in inputs)
            seconds += _operations(node, inputs, output, varying) / _peak_rate(in_bytes)
    return 1e6 * float(seconds)


def _operations(node: onnx.NodeProto, inputs: list[NDArray], output: NDArray, varying: set[str]) -> float:
    if node.op_type in PRODUCTS:
        constants = [each for name, each in zip(node.input[:2], inputs, strict=False) if name not in varying]
        return output.size * inputs[0].shape[-1] * min((np.mean(each != 0) for each in constants), default=1)
    if places := WEIGHTS_AT.get(node.op_type):
        uses = len(inputs[0]) if "LSTM" in node.op_type else output.size // len(inputs[places[0]])
        return uses * sum(int(np.count_nonzero(inputs[place])) for place in places)
    if node.op_type == "MultiHeadAttention":
        return 2 * output.size * output.shape[1]
    return 0 if node.op_type in MOVES else max(inputs[0].size, output.size)


@cache
def _peak_rate(in_bytes: bool) -> float:
    """Measure the multiply-adds per second of a loop that touches nothing but registers."""
    module, machine = ir.Module(), this_machine()
    function = ir.Function(module, ir.FunctionType(I32, [POINTER] * 5), "peak")
    with writing(function, processor := best_processor(machine.features), Memory()):
        builder, kind = current().builder, vector_of(I32 if in_bytes else FLOAT)
        slots = [builder.gep(function.args[-1], [I64(number)], source_etype=kind) for number in range(TOTALS + 1)]
        factor, *starts = (builder.load(slot, typ=kind) for slot in slots)
        totals, steps = [Variable(start) for start in starts], 2 if processor.product.takes_two_steps else 1
        for _ in loop(TURNS):
            for total in totals:
                x = total.get()
                factors = (x, factor, factor, x) if steps == 2 else (x, factor)  # LLVM would merge equal steps.
                total.set(
                    processor.product.dot(builder, x, *factors)
                    if in_bytes
                    else (Vector(x) * Vector(factor) + Vector(x)).value
                )
        for slot, total in zip(slots, totals, strict=False):
            builder.store(total.get(), slot)
        builder.ret(I32(0))
    program = Executable(Program(*link(assemble(module, machine)), b"", 64 * len(slots), processor.name, 1, 1))
    seconds = min(timeit.repeat(lambda: program.run(np.zeros((1, 1), np.float32)), number=1, repeat=50))
    return TOTALS * TURNS * processor.lanes * (4 * steps if in_bytes else 1) / seconds
