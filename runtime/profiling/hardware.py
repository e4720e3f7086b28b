"""Names the hardware and software that a figure was measured on."""

import os
import platform
import re
from pathlib import Path

import numpy as np

from runtime.engines.onnxruntime_import import installed_version

INTEGER_FLAGS = {"avx512_vnni": "VNNI", "avx_vnni": "VNNI", "amx_int8": "AMX", "asimddp": "DotProd", "avx2": "AVX2"}


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    """Name the CPU, with its cores and the integer instructions that matter to INT8."""
    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"^(?:model name|Model)\s*: (.+)$", info, re.MULTILINE)
    features = sorted({INTEGER_FLAGS[flag] for flag in INTEGER_FLAGS.keys() & info.split()})
    return f"{name[1] if name else platform.machine()} ({', '.join([f'{cores()} cores', *features])})"


def describe_machine() -> str:
    """Name the CPU and the versions of Python, NumPy and ONNX Runtime."""
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, ONNX Runtime {installed_version()}"
    return f"{processor()}; {versions}"


def memory_mb(field: str) -> float | None:
    """Read VmRSS, or its peak VmHWM, from Linux's own count. `getrusage` would include what a parent process held."""
    if not (status := Path("/proc/self/status")).exists():
        return None
    return round(int(re.findall(rf"{field}:\s*(\d+)", status.read_text())[0]) * 1.024e-3, 1)
