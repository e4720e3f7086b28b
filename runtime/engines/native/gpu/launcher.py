"""A program, loaded onto the GPU and ready to launch."""

import numpy as np

from firmware_bridge import Floats
from runtime.engines import Layer, check_finite
from runtime.engines.cuda_driver import MAX_BATCH, Resources, call, driver, find_gpu
from runtime.engines.native.program import KERNEL, THREADS, Program
from runtime.model_file import ModelFile


class Launcher:
    """The engine on a GPU. The kernel reads its windows from the host's memory, and writes its answers there."""

    max_batch = MAX_BATCH

    def __init__(self, program: Program, description: str) -> None:
        self.description, self._resources, cuda = description, (resources := Resources()), driver()
        module = resources.own("cuModuleUnload", "cuModuleLoadData", program.code + b"\0")
        self._kernel, self._shared_bytes = call("cuModuleGetFunction", module, KERNEL.encode()), program.shared_bytes
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", self._kernel, limit, program.shared_bytes)
        self._stream = resources.own("cuStreamDestroy", "cuStreamCreate", cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._samples, self._answers = (resources.pinned(MAX_BATCH, n) for n in (program.window, program.classes))
        sizes = len(program.constants), MAX_BATCH * program.arena_bytes
        constants, arenas = (resources.own("cuMemFree", "cuMemAlloc", max(size, 1)) for size in sizes)
        call("cuMemcpyHtoDAsync", constants, program.constants, len(program.constants), self._stream)
        self._arguments = np.uint64([self._samples.ctypes.data, self._answers.ctypes.data, int(constants), int(arenas)])
        self._pointers = np.uint64(self._arguments.ctypes.data + 8 * np.arange(4))
        self._address = self._pointers.ctypes.data

    def run(self, windows: Floats) -> Floats:
        """Compute the probabilities [n, classes] of `windows` [n, window]."""
        count = len(windows)
        self._samples[:count] = windows
        call("cuCtxSetCurrent", self._resources.context)
        call(
            "cuLaunchKernel",
            self._kernel,
            count,
            1,
            1,
            THREADS,
            1,
            1,
            self._shared_bytes,
            self._stream,
            self._address,
            0,
        )
        call("cuStreamSynchronize", self._stream)
        check_finite(self._answers[:count])  # A GPU file carries a bad sample into its answer.
        return self._answers[:count].copy()

    @staticmethod
    def time_layers(file: ModelFile, windows: Floats) -> list[Layer]:
        """Time each layer of `file` on one window at a time."""
        from runtime.engines.native.compiler import Compute
        from runtime.engines.native.gpu.compiler import compile_graph, lower
        from runtime.engines.native.profiler import time_layers

        def start(answers: int, compute: Compute) -> Launcher:
            return Launcher(
                compile_graph(file.content, file.card.window, answers, find_gpu().shared_bytes, compute), ""
            )

        return time_layers(file, windows, lower, start)
