"""A program, linked into this process and ready to call."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from firmware_bridge.recording import Floats
from runtime.engines import check_finite
from runtime.engines.native.program import ENTRY, Program

ALIGNMENT = 64
# A CFUNCTYPE call releases the GIL.
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)
FLOAT32 = np.dtype(np.float32)
_view, _address = ctypes.c_char.from_buffer, ctypes.addressof


class Executable:
    """It has one arena, so it serves one thread at a time."""

    def __init__(self, program: Program) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._jit = llvm.create_lljit_compiler()
        self._library = llvm.JITLibraryBuilder().add_object_img(program.code).export_symbol(ENTRY).link(self._jit, "m")
        self._predict = SIGNATURE(self._library[ENTRY])
        self._memory = _aligned(len(program.constants)), _aligned(program.arena_bytes)
        self._memory[0][:] = np.frombuffer(program.constants, np.uint8)
        self._constants, self._arena = (block.ctypes.data for block in self._memory)
        self._window, self._classes = program.window, program.classes

    def run(self, windows: Floats) -> Floats:
        """Compute the probabilities [n, classes] of float32 `windows` [n, window], for n of at least 1."""
        count, length = windows.shape
        if length != self._window or windows.dtype != FLOAT32:
            raise ValueError(f"expected float32 windows of {self._window} samples")
        try:
            samples = _address(_view(windows))  # several times quicker than NumPy's `ctypes.data`
        except TypeError:  # the array is read-only or has gaps
            return self.run(windows.copy())
        answers = np.empty((count, self._classes), FLOAT32)
        if self._predict(samples, _address(_view(answers)), count, self._constants, self._arena):
            check_finite(windows)
        return answers


def _aligned(size: int) -> NDArray[np.uint8]:
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]
