"""What every command line shares: its options' names, and how mistakes are shown."""

import sys
from typing import Annotated

import typer

from firmware_bridge.errors import UserError, run_command

Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Samples a second, where the source does not say.")]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="The field that holds the power, if there are several.")
]
Unit = Annotated[str | None, typer.Option(metavar="UNIT", help="W, mW, A, mA or uA, where the source does not say.")]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object a line.")]


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run_app(app: typer.Typer) -> None:
    def command() -> None:
        try:
            sys.exit(app(standalone_mode=False))
        except typer.TyperException as error:
            raise UserError(f"{error.format_message()} See --help.") from None

    run_command(command)
