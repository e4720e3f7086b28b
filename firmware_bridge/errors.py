"""The one error that users are meant to see, and how commands show it."""

import sys
from collections.abc import Callable

# The extra that installs each optional package.
EXTRAS = {
    **dict.fromkeys(["joblib", "matplotlib", "onnx", "onnx_ir", "onnxscript", "scipy", "skl2onnx", "sklearn"], "fit"),
    **dict.fromkeys(["jinja2", "pymatreader", "torch"], "train"),
    **dict.fromkeys(["cuda", "pynvml"], "gpu"),
    "distributed": "dask",
    "emx_onnx_cgen": "c",
    "openvino": "peers",
}


class UserError(ValueError):
    """A mistake that the user can put right. The message is one line: the cause, then the fix."""


def run_command(command: Callable[[], object]) -> None:
    """Run a command line; a user's mistake becomes one line on stderr and exit status 2."""
    try:
        command()
        return
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in EXTRAS:
            raise
        message = f'this needs {package}; in the powerrt folder, run: pip install ".[{EXTRAS[package]}]"'
    print("error:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)
