"""Sends events on. An output is a function of one event, and it reads a device's state from the `Watch`."""

from collections.abc import Callable

from runtime.events import Event

Send = Callable[[Event], None]
