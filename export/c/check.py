"""Compiles a new library with this machine's C compiler, and runs it against its model file."""

import os
import shlex
import subprocess
from contextlib import suppress
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from export.c.samples import as_stored
from firmware_bridge import Floats, UserError
from runtime import Model

COMPILERS = ("cc", "gcc", "clang")
MIN_AGREEMENT = 0.95  # A window that lies on a tree's threshold may fall either way.


def check_library(files: dict[str, str], name: str, model: Model, windows: Floats) -> str:
    """Raise `UserError` unless the library gives the model's answers on `windows`. Return a line for the report."""
    if not (compiler := find_compiler()):
        return "it was not compiled or run, as there is no C compiler here; install one, or name it in CC"
    with TemporaryDirectory() as scratch:
        sources = {Path(path).name: text for path, text in files.items() if path.startswith("src/")}
        sources["check.c"] = resources.files(__package__).joinpath("templates/check.c").read_text("utf-8")
        for file, text in sources.items():
            Path(scratch, file).write_text(text, "utf-8")
        options = "-std=c99", "-O1", "-DPOWERRT_SIMULATED_SENSOR", "-include", f"{name}.h", "-o", "check"
        _run([*compiler, *options, *(file for file in sources if file.endswith(".c")), "-lm"], scratch, b"")
        output = np.frombuffer(_run([f"{scratch}/check"], scratch, windows.tobytes()), np.float32)
    expected = np.stack([model.predict(windows), model.predict(as_stored(windows, model.card))], axis=1)
    is_whole = output.size == expected.size
    errors = np.abs(output.reshape(expected.shape) - expected).max(axis=(1, 2)) if is_whole else np.inf
    if (agreement := np.mean(errors <= model.card.tolerance)) < MIN_AGREEMENT:
        raise UserError(f"nothing was written: the C gives the file's answers on only {agreement:.0%} of the windows")
    stated = os.environ.get("CC", "")
    other = f" ({stated} makes no program that runs here)" if shlex.split(stated) not in ([], compiler) else ""
    return (
        f"compiled with {compiler[0]}{other}, it gives the file's answers on {agreement:.0%} of {len(windows)} windows"
    )


def find_compiler() -> list[str] | None:
    """Return the command in CC, or else a usual one, if it makes programs that run here and not on another machine."""
    for command in filter(None, map(shlex.split, (os.environ.get("CC", ""), *COMPILERS))):
        with TemporaryDirectory() as scratch:
            Path(scratch, "trial.c").write_text("#include <math.h>\nint main(void) { return 0; }\n")
            with suppress(UserError):
                _run([*command, "trial.c", "-o", "trial", "-lm"], scratch, b"")
                _run([f"{scratch}/trial"], scratch, b"")
                return command
    return None


def _run(command: list[str], folder: str, stdin: bytes) -> bytes:
    try:
        done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    except OSError as error:
        raise UserError(f"nothing was written: {command[0]} cannot be run ({error.strerror})") from None
    if done.returncode:
        errors = [line for line in done.stderr.decode(errors="replace").splitlines() if "error" in line]
        raise UserError(
            f"nothing was written: the C fails its check ({errors[0] if errors else f'status {done.returncode}'})"
        )
    return done.stdout
