"""The options and the error handling that all commands share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated

import typer

from firmware_bridge import UserError

Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Samples per second, if the source does not say.")]
Column = Annotated[str | None, typer.Option(metavar="NAME", help="The field with the power, if there are several.")]
Unit = Annotated[str | None, typer.Option(metavar="UNIT", help="W, mW, A, mA or uA, if the source does not say.")]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object per line.")]

PACKAGES_BY_EXTRA = {
    "fit": ["joblib", "matplotlib", "onnx", "onnx_ir", "onnxscript", "scipy", "skl2onnx", "sklearn"],
    "train": ["jinja2", "pymatreader", "torch"],
    "gpu": ["pynvml"],
    "dask": ["distributed"],
    "c": ["emx_onnx_cgen"],
    "peers": ["openvino"],
}


def new_app() -> typer.Typer:
    """Return a Typer app with plain output and no shell completion."""
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run_app(app: typer.Typer) -> None:
    """Run `app` and exit. A user's mistake becomes one line on stderr and exit status 2."""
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
        if not (extras := [extra for extra, packages in PACKAGES_BY_EXTRA.items() if package in packages]):
            raise
        message = f'this needs {package}; in the powerrt folder, run: pip install ".[{extras[0]}]"'
    print("error:", " ".join(message.split()), file=sys.stderr)
    sys.exit(2)


def option_group(name: str, build: Callable[..., object]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Let commands share options: those of `build` replace a command's parameter `name`, which gets its result."""
    shared = inspect.signature(build).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**values: object) -> None:
            built = build(**{option: values.pop(option) for option in shared})
            command(**values, **{name: built})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        with_options.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        return with_options

    return decorate
