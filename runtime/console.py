"""A table of plain text on stdout."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from runtime.outputs.lines import printable

PIPED_WIDTH = 250  # so that nothing wraps in a file


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    columns = (
        Column(name, justify="right" if cell[:1].isdigit() else "left", overflow="fold")
        for name, cell in zip(header, rows[0], strict=True)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    console.print(printable(title), style="bold")
    console.print(table)
