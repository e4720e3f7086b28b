"""From the bytes of a model file to machine code. Only this step needs LLVM and the `onnx` package."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import onnx
from llvmlite import ir

from firmware_bridge import UserError
from runtime.engines import Unsuitable
from runtime.engines.native.codegen.function import FLOAT, I32, I64, POINTER, Variable, current, repeat, writing
from runtime.engines.native.codegen.linker import link
from runtime.engines.native.codegen.memory import Buffer, Memory
from runtime.engines.native.codegen.processors import best_processor
from runtime.engines.native.codegen.tensor import Shape, Tensor, View, apply, assign
from runtime.engines.native.codegen.vector import where
from runtime.engines.native.errors import UnsupportedGraph, require
from runtime.engines.native.kernels.reduce import MAX, SUM, reduce
from runtime.engines.native.lowering import group_sizes, lower
from runtime.engines.native.program import Program
from runtime.model_file import ModelFile

Compute = Callable[[onnx.ModelProto, Tensor], Tensor]


class Machine(NamedTuple):
    """A processor, by LLVM's names."""

    triple: str
    cpu: str
    features: str


def this_machine() -> Machine:
    """Describe the processor that this process runs on."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # The system does not say, so only portable code is safe.
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def compile_file(file: ModelFile, compile_for: Callable[[bytes, int, int], Program], device: str) -> Program | str:
    """Compile a model file with `compile_for`, or name the feature that the engine lacks for it."""
    print(f"Compiling {file.card.model!r} for this {device}", file=sys.stderr, flush=True)
    try:
        return compile_for(file.content, file.card.window, len(file.card.classes))
    except UnsupportedGraph as feature:
        return str(feature)
    except ValueError as fault:
        if file.card.is_foreign:  # Another exporter may write forms that are sound, and that the operators mistake.
            raise Unsuitable(f"the native engine cannot compile this graph: {str(fault)[:200]!r}") from None
        raise UserError(f"the graph of {file.path} is damaged ({str(fault)[:200]!r}); export it again") from None


def compile_graph(content: bytes, window: int, classes: int, machine: Machine, compute: Compute = lower) -> Program:
    """Compile a graph from [batch, window] to [batch, classes]. `compute` writes the code of its answers.

    Raises `UnsupportedGraph` if the engine lacks something that the graph needs, and `ValueError` if it is damaged.
    """
    module, processor, memory = ir.Module(), best_processor(machine.features), Memory()
    groups: dict[int, ir.Function] = {}
    with reporting_damage():
        model = onnx.load_from_string(content)
        for size in group_sizes(model):
            groups[size] = ir.Function(module, ir.FunctionType(I32, [POINTER] * 4), f"group{size}")
            with writing(groups[size], processor, memory):
                _write_group(partial(compute, model), (size, window), (size, classes))
    entry = ir.Function(module, ir.FunctionType(I32, [POINTER, POINTER, I64, POINTER, POINTER]), "predict")
    with writing(entry, processor, memory):
        _write_entry(groups, window, classes)
    arena_bytes = memory.finish()
    code, offset = link(assemble(module, machine))
    return Program(code, offset, bytes(memory.constants), arena_bytes, processor.name, window, classes)


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Turn whatever goes wrong with a graph into `ValueError`, unless it is `UnsupportedGraph`."""
    try:
        yield
    except UnsupportedGraph:
        raise
    except Exception as error:  # NumPy, protobuf and onnx refuse nonsense with errors that share no narrower base.
        raise ValueError(str(error)) from error


def argument(pointer: ir.Value, shape: Shape) -> View:
    """View the caller's floats at `pointer` as a tensor."""
    array = np.empty(shape, np.float32)
    return View(Buffer(array, argument=pointer), array)


def _write_group(compute: Callable[[Tensor], Tensor], input_shape: Shape, output_shape: Shape) -> None:
    builder = current().builder
    builder.function.linkage = "internal"
    samples, answers = map(argument, builder.function.args, (input_shape, output_shape))
    energies = reduce(apply(lambda x: x * x, samples), SUM)
    bad_windows = reduce(apply(lambda x: where(x.compare("<", math.inf), 0, 1), energies), MAX, [0])
    is_bad = builder.fptoui(bad_windows.stored().read([0, 0]), I32)
    output = compute(samples)
    require(output.shape == output_shape, "it does not map windows to one probability per class")
    assign(answers, output)
    builder.ret(is_bad)


def _write_entry(groups: dict[int, ir.Function], window: int, classes: int) -> None:
    """Call each function, the one for the largest group first, for as long as enough windows are left."""
    builder = current().builder
    windows, answers, count, *memory = builder.function.args
    starts = [(builder.load(windows, typ=POINTER), window), (builder.load(answers, typ=POINTER), classes)]
    done, any_bad = Variable(I64(0)), Variable(I32(0))
    for size, function in groups.items():
        calls = builder.udiv(builder.sub(count, done.get()), I64(size))
        with builder.if_then(builder.icmp_unsigned(">", calls, I64(0))), repeat(calls):
            rows = [builder.gep(start, [done.get()], source_etype=ir.ArrayType(FLOAT, n)) for start, n in starts]
            any_bad.set(builder.or_(any_bad.get(), builder.call(function, [*rows, *memory])))
            done.set(builder.add(done.get(), I64(size)))
    builder.ret(any_bad.get())


def assemble(module: ir.Module, machine: Machine) -> bytes:
    """Turn `module` into an ELF object for `machine`."""
    target, parsed = optimised(module, machine)
    return target.emit_object(parsed)


def optimised(module: ir.Module, machine: Machine) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    """Return LLVM's back end for `machine`, and `module` made ready for it."""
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
    return target, parsed
