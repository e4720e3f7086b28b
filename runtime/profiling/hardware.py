"""What a figure was measured on."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import onnxruntime as ort

INTEGER_FEATURES = {
    "avx512_vnni": "VNNI",
    "avx_vnni": "VNNI",
    "amx_int8": "AMX",
    "asimddp": "dot product",
    "avx2": "AVX2",
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"^(?:model name|Model)\s*: (.+)$", info, re.MULTILINE)
    features = sorted({INTEGER_FEATURES[flag] for flag in INTEGER_FEATURES.keys() & info.split()})
    return f"{name[1] if name else platform.machine()} ({', '.join([f'{cores()} cores', *features])})"


def describe_machine() -> str:
    return f"{processor()}; Python {platform.python_version()}, NumPy {np.__version__}, ONNX Runtime {ort.__version__}"
