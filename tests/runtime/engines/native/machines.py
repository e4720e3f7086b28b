"""Every form of vector code, run in this process where the processor allows, or else under qemu."""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from runtime.engines.native.codegen.processors import best_processor
from runtime.engines.native.compiler import Machine, compile_graph, this_machine
from runtime.engines.native.executable import Executable

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MACHINES = {  # Each has the name of its form, and the processor that qemu should emulate, if any.
    "avx512-vnni": ("AVX-512 VNNI", Machine(X86, "x86-64-v4", "+avx512vnni,+avx512bw"), None),
    "avx-vnni": ("AVX-VNNI", Machine(X86, "x86-64-v3", "+avxvnni,+fma"), None),
    "avx2": ("AVX2", Machine(X86, "x86-64-v3", "+avx2,+fma"), None),
    "portable-x86": ("portable", Machine(X86, "x86-64", ""), "qemu64"),
    "cortex-a76": ("NEON dot product", Machine(ARM, "cortex-a76", "+dotprod,+fp-armv8,+neon"), "cortex-a76"),
    "cortex-a72": ("NEON", Machine(ARM, "cortex-a72", "+fp-armv8,+neon"), "cortex-a72"),
    "portable-arm": ("portable", Machine(ARM, "generic", ""), "cortex-a53"),
}


def run_on(name, content, windows, classes):
    form, machine, emulated = MACHINES[name]
    assert best_processor(machine.features).name == form
    architecture = machine.triple.split("-")[0]
    tools = f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}"
    if emulated and not all(map(shutil.which, tools)):
        pytest.skip(f"needs {' and '.join(tools)}")
    has_features = set(machine.features.split(",")) <= set(this_machine().features.split(","))
    if not emulated and not (architecture == platform.machine() and has_features):
        pytest.skip(f"needs a processor with {form}")
    program = compile_graph(content, windows.shape[1], classes, machine)
    return _emulate(program, windows, *tools, emulated) if emulated else Executable(program).run(windows)


def _emulate(program, windows, compiler, qemu, processor):
    sizes = len(program.code), program.entry, len(program.constants), program.arena_bytes, *windows.shape
    stdin = np.array([*sizes, program.classes]).tobytes() + program.code + program.constants + windows.tobytes()
    stdout = subprocess.check_output([qemu, "-cpu", processor, Path(_harness(compiler).name, "harness")], input=stdin)
    return np.frombuffer(stdout, np.float32).reshape(len(windows), -1)


@cache
def _harness(compiler):
    folder = TemporaryDirectory()
    subprocess.run(
        [compiler, "-static", "-o", f"{folder.name}/harness", Path(__file__).with_name("harness.c")], check=True
    )
    return folder
