"""The `powerrt` command line."""

import gc
from contextlib import suppress


def main() -> None:
    """Run the command that `sys.argv` names."""
    gc.disable()  # Imports make many objects and little garbage. `watch_command` enables it again.
    from firmware_bridge.cli import run_app
    from runtime.cli.commands import app

    with suppress(KeyboardInterrupt):
        run_app(app)
