"""The native engine on an NVIDIA GPU. It compiles a whole graph to one kernel, and needs nothing but the driver.

These graphs are so small that a launch takes longer than a layer. So one block of `threads` takes a window through
all of them, and keeps it in shared `memory`. The operators are the CPU's; only the loops inside them are replaced.
"""

from functools import partial

from runtime.engines import Engine, native
from runtime.engines.cuda_driver import find_gpu
from runtime.engines.native.program import Program
from runtime.model_file import ModelFile


def check() -> None:
    """Raise `UserError` unless there is a GPU, and `Unsuitable` unless the engine is installed."""
    find_gpu()
    native.check()


def start(file: ModelFile, _threads: int) -> Engine:
    """Load the kernel for `file`, and compile it first if it is not in the cache."""
    from runtime.engines.native.cache import cached_program
    from runtime.engines.native.gpu.launcher import Launcher

    gpu, precision = find_gpu(), file.card.precision

    def compile_it() -> Program | str:
        from runtime.engines.native.compiler import compile_file
        from runtime.engines.native.gpu.compiler import compile_graph

        return compile_file(file, partial(compile_graph, shared_limit=gpu.shared_bytes), "GPU")

    widened = f", which computes {precision} layers in float32" if precision in ("float16", "int8") else ""
    return Launcher(cached_program(file.content, gpu.shared_bytes, compile_it), f"native code on {gpu.name}{widened}")
