"""A program, loaded onto the GPU and ready to launch."""

import numpy as np

from firmware_bridge import Floats, UserError
from runtime.engines import Layer, Unsuitable, check_finite
from runtime.engines.cuda_driver import MAX_BATCH, MAX_PINNED_BATCH, Resources, call, driver, find_gpu
from runtime.engines.native.program import KERNEL, THREADS, Program
from runtime.model_file import ModelFile

MAX_MEMORY_BYTES = 256 << 20  # A graph that needs much memory takes fewer windows at a time.


class Launcher:
    """The engine on a GPU. The kernel writes its answers to the host's memory, and reads a few windows from there."""

    def __init__(self, program: Program, description: str = "") -> None:
        self.description, self._resources = description, (resources := Resources())
        self.max_batch = int(np.clip(MAX_MEMORY_BYTES // (4 * program.window + program.arena_bytes), 1, MAX_BATCH))
        self._kernel, flags = _load_kernel(program, resources), driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = resources.own("cuStreamDestroy", "cuStreamCreate", flags)
        self._samples = resources.pinned(MAX_PINNED_BATCH, program.window)
        self._answers = resources.pinned(self.max_batch, program.classes)
        sizes = 4 * self.max_batch * program.window, len(program.constants), self.max_batch * program.arena_bytes
        self._on_gpu, constants, arenas = (resources.own("cuMemFree", "cuMemAlloc", max(size, 1)) for size in sizes)
        call("cuMemcpyHtoDAsync", constants, program.constants, len(program.constants), self._stream)
        # The driver takes the address of a list of the arguments' addresses. The first argument changes.
        self._arguments = np.array([0, self._answers.ctypes.data, int(constants), int(arenas)], np.uint64)
        self._addresses = (self._arguments.ctypes.data + 8 * np.arange(4)).astype(np.uint64)
        self._settings = program.shared_bytes, self._stream, self._addresses.ctypes.data, 0
        self._pinned_address = self._samples.ctypes.data

    def run(self, windows: Floats) -> Floats:
        """Compute the probabilities [n, classes] of `windows` [n, window]."""
        count = len(windows)
        call("cuCtxSetCurrent", self._resources.context)
        if count <= MAX_PINNED_BATCH:
            self._samples[:count], self._arguments[0] = windows, self._pinned_address
        else:
            call("cuMemcpyHtoDAsync", self._on_gpu, windows.ctypes.data, windows.nbytes, self._stream)
            self._arguments[0] = int(self._on_gpu)
        call("cuLaunchKernel", self._kernel, *(count, 1, 1), *(THREADS, 1, 1), *self._settings)
        call("cuStreamSynchronize", self._stream)
        answers = self._answers[:count].copy()
        check_finite(answers)  # A GPU file carries a bad sample into its answer.
        return answers

    @staticmethod
    def time_layers(file: ModelFile, windows: Floats) -> list[Layer]:
        """Time each layer of `file` on one window at a time."""
        from runtime.engines.native.compiler import Compute
        from runtime.engines.native.gpu.compiler import compile_graph, lower
        from runtime.engines.native.profiler import time_layers

        def start(answers: int, compute: Compute) -> Launcher:
            shared_limit = find_gpu().shared_bytes
            return Launcher(compile_graph(file.content, file.card.window, answers, shared_limit, compute))

        return time_layers(file, windows, lower, start)


def _load_kernel(program: Program, resources: Resources) -> object:
    try:
        module = resources.own("cuModuleUnload", "cuModuleLoadData", program.code + b"\0")
    except UserError as error:
        raise Unsuitable(f"the driver cannot compile the native engine's kernel ({error})") from None
    kernel, attributes = call("cuModuleGetFunction", module, KERNEL.encode()), driver().CUfunction_attribute
    call("cuFuncSetAttribute", kernel, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, program.shared_bytes)
    return kernel
