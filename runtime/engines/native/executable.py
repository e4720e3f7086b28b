"""A program, mapped into this process and ready to call."""

import ctypes
import math
import mmap
import os
import timeit
from concurrent.futures import ThreadPoolExecutor, wait
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime.engines import Layer, Unsuitable, check_finite
from runtime.engines.native.program import ALIGNMENT, GROUP, Program
from runtime.model_file import ModelFile

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)  # a call of this kind releases the GIL
MAX_BATCH = 1024  # Ctrl-C waits for the end of a call.
MIN_PIECE_SECONDS = 100e-6  # Less work than this is done before another thread has woken.
PIECES_PER_THREAD = 4
FLOAT32 = np.dtype(np.float32)
# NumPy's C API fixes an array's data pointer right after the object's header. Reading it in the machine code saves
# 3 µs over `array.ctypes.data`, which is as long as a small model takes.
DATA_POINTER = object.__basicsize__


class Executable:
    """The engine on one thread. It has one arena, so it takes one call at a time."""

    def __init__(self, program: Program) -> None:
        self._code = _executable(program.code)
        self._predict = SIGNATURE(self._code.ctypes.data + program.entry)
        self._memory = _aligned(len(program.constants)), _aligned(program.arena_bytes)
        self._memory[0][:] = np.frombuffer(program.constants, np.uint8)
        self._constants, self._arena = (block.ctypes.data for block in self._memory)
        self._window, self._classes = program.window, program.classes
        self.description, self.max_batch = f"native {program.processor} code on the CPU, 1 thread", MAX_BATCH

    def run(self, windows: Floats) -> Floats:
        """Compute the probabilities [n, classes] of `windows` [n, window]."""
        count, length = windows.shape
        if length != self._window:
            raise ValueError(f"expected windows of {self._window} samples")
        windows, answers = np.ascontiguousarray(windows, FLOAT32), np.empty((count, self._classes), FLOAT32)
        if self._predict(id(windows) + DATA_POINTER, id(answers) + DATA_POINTER, count, self._constants, self._arena):
            check_finite(windows)
        return answers

    @staticmethod
    def time_layers(file: ModelFile, windows: Floats) -> list[Layer]:
        """Time each layer of `file` on one window at a time."""
        from runtime.engines.native.compiler import Compute, compile_graph, this_machine
        from runtime.engines.native.lowering import lower
        from runtime.engines.native.profiler import time_layers

        def start(answers: int, compute: Compute) -> Executable:
            return Executable(compile_graph(file.content, file.card.window, answers, this_machine(), compute))

        return time_layers(file, windows, lower, start)


class Threaded:
    """Shares a batch between threads. The workers sleep between calls, so that they draw no power."""

    def __init__(self, program: Program, threads: int) -> None:
        self._executables = [Executable(program) for _ in range(threads)]
        self._pool = ThreadPoolExecutor(threads - 1, "powerrt")
        self.description = f"native {program.processor} code on the CPU, {threads} threads"
        self.max_batch, self._classes = MAX_BATCH * threads, program.classes
        window = np.ones((1, program.window), FLOAT32)
        seconds = min(timeit.repeat(lambda: self._executables[0].run(window), number=1))
        self._min_piece = MIN_PIECE_SECONDS / seconds

    def run(self, windows: Floats) -> Floats:
        """Compute the probabilities [n, classes] of `windows` [n, window]."""
        own, *others = self._executables
        size = GROUP * math.ceil(
            max(self._min_piece, len(windows) / PIECES_PER_THREAD / len(self._executables)) / GROUP
        )
        if len(windows) < 2 * size:
            return own.run(windows)
        # Each thread takes the next piece when it is free, so one that wakes late or shares its core delays nothing.
        starts, answers = iter(range(0, len(windows), size)), np.empty((len(windows), self._classes), FLOAT32)

        def work(executable: Executable) -> None:
            for start in starts:
                answers[start : start + size] = executable.run(windows[start : start + size])

        futures = [self._pool.submit(work, executable) for executable in others]
        try:
            work(own)
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)  # Even after an error, the next call must not find an arena in use.
        for future in started:
            future.result()
        return answers


def _executable(code: bytes) -> NDArray[np.uint8]:
    """Map `code` as a library is mapped, from a file in memory, so that no page is both writable and executable."""
    try:
        # Some builds of Python, such as conda-forge's for Arm, have no memfd_create.
        with os.fdopen(os.memfd_create("powerrt"), "r+b") if hasattr(os, "memfd_create") else TemporaryFile() as file:
            file.write(code)
            file.flush()
            return np.frombuffer(
                mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC), np.uint8
            )
    except OSError as error:
        raise Unsuitable(f"this system does not let the native engine run its code: {error.strerror}") from None


def _aligned(size: int) -> NDArray[np.uint8]:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
