"""The `powerrt` command line."""

import gc
import sys

INTERRUPTED = 130  # A shell's status for Ctrl-C.


def main() -> None:
    """Run the command that `sys.argv` names."""
    gc.disable()  # Imports make many objects and little garbage. `watch_command` enables it again.
    try:
        from firmware_bridge.cli import run_app
        from runtime.cli.commands import app

        run_app(app)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
