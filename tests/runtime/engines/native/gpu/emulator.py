"""A GPU kernel's own LLVM code, compiled for this processor and run thread by thread."""

import ctypes
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from runtime.engines.native.compiler import assemble, this_machine
from runtime.engines.native.executable import _aligned
from runtime.engines.native.gpu import compiler
from runtime.engines.native.program import THREADS

H100, OLD_CARD = 227 << 10, 48 << 10  # The shared memory that a block may have.
STAND_INS = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "thread_number",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "block_number",
    "llvm.nvvm.barrier0": "barrier",
}


def emulate(content, windows, classes, shared_limit=H100):
    with patch.object(compiler, "assemble", _for_this_machine):
        program = compiler.compile_graph(content, windows.shape[1], classes, shared_limit)
    assert program.shared_bytes <= shared_limit
    windows, answers = np.ascontiguousarray(windows), np.full((len(windows), classes), np.nan, np.float32)
    constants, arenas = _aligned(len(program.constants)), _aligned(len(windows) * program.arena_bytes + 64)
    constants[:], arenas[:] = np.frombuffer(program.constants, np.uint8), 0xFF
    pointers = (ctypes.c_void_p * 4)(*(each.ctypes.data for each in (windows, answers, constants, arenas)))
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(program.code)
        sources = "kernel.o", Path(__file__).with_name("block.c")
        subprocess.run(["gcc", "-O1", "-shared", "-fPIC", "-o", "kernel.so", *sources], cwd=folder, check=True)
        assert not ctypes.CDLL(f"{folder}/kernel.so").launch(pointers, len(windows), THREADS, program.shared_bytes)
    assert (arenas[-64:] == 0xFF).all()
    return answers


def _for_this_machine(module):
    module.namedmetadata.clear()
    for function in module.functions:
        function._name = STAND_INS.get(function.name, function.name)
    return assemble(module, this_machine())
