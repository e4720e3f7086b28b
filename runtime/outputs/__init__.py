"""Where events go. An output is a context manager that gives a function of one event, and that never blocks."""

from collections.abc import Callable

from runtime.events import Event

Send = Callable[[Event], None]
