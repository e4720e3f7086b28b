"""Writes a model as a C library for a microcontroller.

`graph` compiles the file with the native engine's operators and `kernels`, `printer` and `memory` turn the result into
C, `library` puts that into the templates, and `check` compiles and runs it.
"""

from pathlib import Path

from export.c.check import check_library
from export.c.graph import compile_to_c
from export.c.library import Footprint, footprint, library_files, library_name, plain_files
from firmware_bridge import Floats, UserError
from runtime import Card, Model
from runtime.model_file import read_model_file


def c_sources(path: Path, content: bytes, model: Model, windows: Floats) -> tuple[dict[Path, bytes], list[str]]:
    """Return the files that go beside the model file at `path`, once checked on `windows`, and lines to report."""
    card, name, stem = model.card, library_name(path), path.stem.removesuffix(".c")
    compiled = compile_to_c(content, card)
    library, (source, header) = library_files(compiled, card, name), plain_files(compiled, card)
    checked, size = check_library(library, name, model, windows), footprint(compiled, card)
    files = {path.with_name(f"{stem}.c"): source, path.with_name(f"{stem}.h"): header}
    files |= {path.with_name(name) / file: text for file, text in library.items()}
    contents = {file: text.encode() for file, text in files.items()}
    taken = [file for file, data in contents.items() if file.exists() and file.read_bytes() != data]
    if taken and not _is_for_c(path):
        raise UserError(f"nothing was written: {taken[0]} is not this model's; move it away, or name another --out")
    edited = [file for file in taken if file.suffix == ".ino"]  # The example is there for users to change.
    return {file: data for file, data in contents.items() if file not in edited}, [
        f"RAM: {size.ram / 1e3:.1f} kB for a detector, with its {card.window_bits}-bit window, its queue and the stack",
        f"flash: {size.flash / 1e3:.1f} kB of constants, plus code",
        checked,
    ]


def c_footprint(content: bytes, card: Card) -> Footprint:
    """Return the RAM and the flash that the library of a model file would take."""
    return footprint(compile_to_c(content, card), card)


def _is_for_c(path: Path) -> bool:
    """Tell whether an earlier export for C lies at `path`, whose sources may therefore be replaced."""
    try:
        return read_model_file(path).card.target == "c"
    except UserError:
        return False
