"""What can be learnt about ONNX Runtime without importing it, since the import can end the process.

Before 1.27 it overruns a table on an Arm machine with cores switched off, as a Jetson's lower power modes have them.
"""

import platform
import re
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from firmware_bridge import UserError

CPUS = Path("/sys/devices/system/cpu")
AFFECTED_MACHINE = "aarch64"
TRIAL = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); import onnxruntime"


class WouldAbort(UserError):
    """Importing ONNX Runtime would end this process."""


def installed_version() -> str:
    """Read the version from the package's source. Several distributions, such as the GPU's, supply that package."""
    spec = find_spec("onnxruntime")
    source = Path(spec.origin).read_text("utf-8") if spec and spec.origin else ""
    found = re.search(r'^__version__ = "(.+)"', source, re.MULTILINE)
    return found[1] if found else "not found"


def check_importable() -> None:
    """Raise `WouldAbort` if ONNX Runtime cannot be imported on this machine."""
    if "onnxruntime" not in sys.modules and _has_cores_off() and _aborts():
        raise WouldAbort(
            f"ONNX Runtime {installed_version()} crashes while some cores are switched off; switch them on (on a "
            'Jetson: sudo nvpmodel -m 0), or with Python 3.11 or later run: pip install "onnxruntime>=1.27"'
        )


def _has_cores_off() -> bool:
    try:
        online, present = ((CPUS / name).read_text() for name in ("online", "present"))
    except OSError:
        return False
    return platform.machine() == AFFECTED_MACHINE and online != present


@cache
def _aborts() -> bool:
    """Try it in a child, because the crash also depends on what the kernel still tells about those cores."""
    return subprocess.run([sys.executable, "-c", TRIAL], stdin=subprocess.DEVNULL, capture_output=True).returncode < 0
