"""The native engine, which compiles a model file's graph to machine code for this processor.

`compiler` turns the graph into a `program`: `lowering` takes its nodes in order, `operators` express each as `kernels`
and fused expressions, and `codegen` writes those as LLVM IR. `cache` keeps the program, and `executable` runs it.
"""

import platform
import sys
from functools import partial
from importlib.util import find_spec

from runtime.engines import Engine, Unsuitable
from runtime.engines.native.program import Program
from runtime.model_file import ModelFile


def check() -> None:
    """Raise `Unsuitable` unless the engine can run on this machine."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        raise Unsuitable("the native engine runs only on 64-bit Linux, on x86 and Arm")
    if not (find_spec("llvmlite") and find_spec("onnx")):
        raise Unsuitable('the native engine is not installed; run: pip install ".[native]"')


def start(file: ModelFile, threads: int) -> Engine:
    """Load the machine code for `file`, and compile it first if it is not in the cache."""
    from runtime.engines.native.cache import cached_program, describe_processor
    from runtime.engines.native.executable import Executable, Threaded

    def compile_it() -> Program | str:
        from runtime.engines.native.compiler import compile_file, compile_graph, this_machine

        return compile_file(file, partial(compile_graph, machine=this_machine()), "processor")

    program = cached_program(file.content, describe_processor(), compile_it)
    return Executable(program) if threads == 1 else Threaded(program, threads)
