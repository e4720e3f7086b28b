"""The options and the error handling that all commands share."""

import inspect
import logging
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partialmethod, wraps
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from firmware_bridge import Settings, UserError
from firmware_bridge.text import printable, without_logins

Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Samples per second, if the source does not say.")]
Column = Annotated[str | None, typer.Option(metavar="NAME", help="The field with the power, if there are several.")]
Unit = Annotated[str | None, typer.Option(metavar="UNIT", help="W, mW, A, mA or uA, if the source does not say.")]
TimeColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The field with the time, if it is not found.")]
LabelColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The field of a file with each row's label.")]
Where = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Take only such rows. Repeatable.")]
Hold = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long a reading that comes on change lasts; by default 150."),
]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object per line.")]

Result = TypeVar("Result")
READING_OPTIONS = ("rate", "column", "unit", "time_column", "label_column", "where", "hold")
HELP = {"help_option_names": ["-h", "--help"]}

PACKAGES_BY_EXTRA = {
    "fit": [
        "filelock",
        "jinja2",
        "joblib",
        "llvmlite",
        "matplotlib",
        "onnx",
        "onnx_ir",
        "onnxscript",
        "scipy",
        "skl2onnx",
        "sklearn",
    ],
    "train": ["pymatreader", "shap", "torch"],
    "web": ["flask", "waitress"],
    "gpu": ["pynvml"],
    "dask": ["distributed"],
    "peers": ["openvino"],
}


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_lost_options(self, ctx, args)
        return super().parse_args(ctx, args)


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_lost_options(self, ctx, args)
        return super().parse_args(ctx, args)


class _App(typer.Typer):
    command = partialmethod(typer.Typer.command, cls=_Command, context_settings=HELP)


def _refuse_lost_options(command: TyperCommand | TyperGroup, context: Any, args: list[str]) -> None:
    """Refuse what the parser would drop: all but the last of a repeated option, and options before a subcommand."""
    _, rest, given = command.make_parser(context).parse_args(list(args))
    for option in given:
        if given.count(option) > 1 and not option.multiple:
            raise UserError(f"{option.opts[0]} is given more than once; it takes one value, which applies throughout")
    if given and rest and rest[0] in getattr(command, "commands", ()) and not {"-h", "--help"} & set(args):
        raise UserError(f"options go after the command; move {given[0].opts[0]} behind {rest[0]!r}")


def reading_settings(
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
    time_column: TimeColumn = None,
    label_column: LabelColumn = None,
    where: Where = None,
    hold: Hold = None,
) -> Settings:
    """Gather the options that say how to read a file or a port's lines."""
    settings = Settings(rate_hz=rate, column=column, unit=unit, time_column=time_column, label_column=label_column)
    return replace(settings, where=tuple(where or ()), hold=hold)


def new_app() -> typer.Typer:
    """Return a Typer app with plain output and no shell completion, which never drops an option."""
    return _App(
        cls=_Group, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, context_settings=HELP
    )


def refuse_options(context: typer.Context, names: Collection[str], reason: str) -> None:
    """Raise `UserError` if the user gave one of the named parameters, which would have no effect for `reason`."""
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source and source.name == "COMMANDLINE":
            raise UserError(f"{option.opts[0]} has no effect {reason}; leave it out")


def run_app(app: typer.Typer) -> None:
    """Run `app` and exit. A user's mistake becomes one line on stderr and exit status 2."""
    logging.basicConfig(format="warning: %(message)s", handlers=filter(None, [logging.lastResort]))
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}; see --help"
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory; use fewer or shorter recordings, or a machine with more memory"
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if not (extras := [extra for extra, packages in PACKAGES_BY_EXTRA.items() if package in packages]):
            raise
        message = f'this needs {package}; in the powerrt folder, run: pip install ".[{extras[0]}]"'
    print("error:", printable(" ".join(without_logins(message).split())), file=sys.stderr)
    sys.exit(2)


def option_group(name: str, build: Callable[..., object]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Let commands share options: those of `build` replace a command's parameter `name`, which gets its result."""
    shared = inspect.signature(build).parameters

    def decorate(command: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(command)
        def with_options(**values: object) -> Result:
            built = build(**{option: values.pop(option) for option in shared if option in values})
            return command(**values, **{name: built})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        with_options.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        return with_options

    return decorate
