"""The native engine, which compiles a model file's graph to machine code for this processor.

`compiler` turns the graph into a `program`: `lowering` takes its nodes in order, `operators` express each as `kernels`
and fused expressions, and `codegen` writes those as LLVM IR. `cache` keeps the program, and `executable` runs it.
"""

import platform
import sys
from importlib.util import find_spec

from runtime.engines import Engine, Unsuitable
from runtime.model_file import ModelFile


def check() -> None:
    """Raise `Unsuitable` unless the engine can run on this machine."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        raise Unsuitable("the native engine runs only on 64-bit Linux, on x86 and Arm")
    if not (find_spec("llvmlite") and find_spec("onnx")):
        raise Unsuitable('the native engine is not installed; run: pip install ".[native]"')


def start(file: ModelFile, threads: int) -> Engine:
    """Load the machine code for `file`, and compile it first if it is not in the cache."""
    from runtime.engines.native.cache import cache_key, read_program, write_program
    from runtime.engines.native.executable import Executable, Threaded

    key = cache_key(file.content)
    if not (program := read_program(key)):
        from runtime.engines.native.compiler import compile_file

        write_program(key, program := compile_file(file))
    if isinstance(program, str):
        raise Unsuitable(f"the native engine does not support {program}")
    return Executable(program) if threads == 1 else Threaded(program, threads)
