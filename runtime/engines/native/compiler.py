"""From the bytes of a model file to machine code. Only this step needs the `onnx` package."""

import math

import llvmlite.binding as llvm
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from llvmlite import ir

from runtime.engines.native.codegen.function import (
    FLOAT,
    I32,
    I64,
    POINTER,
    Function,
    Variable,
    current,
    repeat_until,
    writing,
)
from runtime.engines.native.codegen.memory import Buffer, Memory
from runtime.engines.native.codegen.processors import best_processor
from runtime.engines.native.codegen.tensor import MAX_ELEMENTS, View, apply, assign
from runtime.engines.native.errors import require
from runtime.engines.native.kernels.reduce import SUM, reduce
from runtime.engines.native.lowering import lower
from runtime.engines.native.program import ENTRY, Machine, Program

# What Python, NumPy and onnx raise on shapes, indices and attributes that make no sense.
FAULTS = (ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError, DecodeError)


def compile_graph(content: bytes, window: int, classes: int, machine: Machine) -> Program:
    """Compile a graph from [batch, window] to [batch, classes]. Its code takes the windows one at a time.

    Raises `UnsupportedGraph` if the engine lacks something that the graph needs, and `ValueError` if it is damaged.
    """
    module, processor = ir.Module(), best_processor(machine.features)
    one_window = ir.Function(module, ir.FunctionType(I32, [POINTER] * 4), "one_window")
    one_window.linkage = "internal"
    builder = _begin(one_window)
    samples, answer, constants, arena = one_window.args
    memory = Memory(builder, constants, arena)
    with writing(Function(builder, processor, memory)):
        try:
            _write_window(onnx.load_from_string(content), _argument(samples, window), _argument(answer, classes))
        except FAULTS as error:
            raise ValueError(str(error)) from error
    entry = ir.Function(module, ir.FunctionType(I32, [POINTER, POINTER, I64, POINTER, POINTER]), ENTRY)
    with writing(Function(_begin(entry), processor, memory)):
        _write_batch(entry, one_window, window, classes)
    arena_bytes = memory.plan_arena()
    return Program(_assemble(module, machine), bytes(memory.constants), arena_bytes, processor.name, window, classes)


def _begin(function: ir.Function) -> ir.IRBuilder:
    """The entry block is left for variables."""
    function.attributes.add("nounwind")
    builder, body = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    return builder


def _argument(pointer: ir.Value, length: int) -> View:
    require(0 < length <= MAX_ELEMENTS, "the window or the list of classes has an impossible length")
    array = np.empty((1, length), np.float32)
    return View(Buffer(array, argument=pointer), array)


def _write_window(model: onnx.ModelProto, samples: View, answer: View) -> None:
    """The function returns 1 if the sum of the squares of the samples is not finite."""
    builder = current().builder
    energy = reduce(apply(lambda x: x * x, samples), SUM).stored().read([0, 0])
    is_bad = builder.zext(builder.fcmp_unordered(">=", energy, FLOAT(math.inf)), I32)
    output = lower(model, samples)
    require(output.shape == answer.shape, "the graph does not give one probability per class")
    assign(answer, output)
    builder.ret(is_bad)


def _write_batch(entry: ir.Function, one_window: ir.Function, window: int, classes: int) -> None:
    builder, (windows, answers, count, *memory) = current().builder, entry.args
    row, any_bad, finished = Variable(I64(0)), Variable(I32(0)), Variable(ir.IntType(1)(0))
    with repeat_until(finished):
        samples = builder.gep(windows, [row.get()], source_etype=ir.ArrayType(FLOAT, window))
        answer = builder.gep(answers, [row.get()], source_etype=ir.ArrayType(FLOAT, classes))
        any_bad.set(builder.or_(any_bad.get(), builder.call(one_window, [samples, answer, *memory])))
        row.set(builder.add(row.get(), I64(1)))
        finished.set(builder.icmp_signed(">=", row.get(), count))
    builder.ret(any_bad.get())


def _assemble(module: ir.Module, machine: Machine) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=3, reloc="pic", codemodel="small"
    )
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    # Kernels come vectorised and tiled, so tidying up is all that is left. LLVM's full pipeline only takes longer.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(parsed)
