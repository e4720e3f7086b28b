"""Prints tables of plain text on stdout."""

import re
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Column, Table

from firmware_bridge.text import printable

NUMBER = re.compile(r"[-+]?\d(?!.* to ).*")
PIPED_WIDTH = 250  # This is wide enough that nothing wraps in a file.


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table, unless it has no rows. Columns of numbers are aligned to the right."""
    if not rows:
        return
    sides: list[JustifyMethod] = ["right" if NUMBER.fullmatch(cell) else "left" for cell in rows[0]]
    columns = (Column(name, justify=side, overflow="fold") for name, side in zip(header, sides, strict=True))
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    console.print(printable(title), style="bold")
    console.print(table)
