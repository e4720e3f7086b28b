"""Shows progress on stderr."""

import contextlib
import io
import logging
import multiprocessing
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.markup import escape

from firmware_bridge.text import printable

Item = TypeVar("Item")

MAX_NAMES = 5
CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log(message: str) -> None:
    """Print one line of progress."""
    if not multiprocessing.parent_process():  # Workers would talk over each other.
        CONSOLE.print(printable(message))


def log_names(message: str, names: list[str]) -> None:
    """Log `message` with the first few of `names`, unless there are none."""
    if names:
        rest = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
        log(f"{message}: {', '.join(names[:MAX_NAMES])}{rest}")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items`, with a progress bar if stderr is a terminal."""
    if not CONSOLE.is_terminal or multiprocessing.parent_process():
        return items
    return rich.progress.track(items, escape(printable(description)), total, console=CONSOLE, transient=True)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence the advice and the progress that stock exporters and quantizers print."""
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
