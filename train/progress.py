"""Progress, on stderr."""

import multiprocessing
from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.markup import escape

Item = TypeVar("Item")

CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log(message: str) -> None:
    if not multiprocessing.parent_process():  # workers would talk over each other
        CONSOLE.print(message)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    hidden = not CONSOLE.is_terminal or bool(multiprocessing.parent_process())
    return items if hidden else rich.progress.track(items, escape(description), total, console=CONSOLE, transient=True)
