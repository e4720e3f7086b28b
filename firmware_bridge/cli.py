"""What every command line shares: its options' names, and how mistakes are shown."""

import sys
from typing import Annotated

import typer

from firmware_bridge.errors import UserError

Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Samples a second, where the source does not say.")]
Column = Annotated[str | None, typer.Option(metavar="NAME", help="The field with the power, if there are several.")]
Unit = Annotated[str | None, typer.Option(metavar="UNIT", help="W, mW, A, mA or uA, where the source does not say.")]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object a line.")]

# The extra that installs each optional package.
EXTRAS = {
    **dict.fromkeys(
        ["joblib", "matplotlib", "onnx", "onnx_ir", "onnxscript", "scipy", "skl2onnx", "sklearn", "google"], "fit"
    ),
    **dict.fromkeys(["jinja2", "pymatreader", "torch"], "train"),
    "pynvml": "gpu",
    "distributed": "dask",
    "emx_onnx_cgen": "c",
    "openvino": "peers",
}


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run_app(app: typer.Typer) -> None:
    """A user's mistake becomes one line on stderr and exit status 2."""
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}; see --help"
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
