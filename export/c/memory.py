"""Where buffers lie in C: constants in typed tables, and the rest in one union of arrays."""

import textwrap

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import POINTER
from runtime.engines.native.codegen.memory import Arena, Buffer


class Address(ir.Value):
    """The start of a buffer, which gets its name in C only when the whole function is known."""

    type = POINTER

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


class Tables:
    """The constants of a library, which its functions share."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, bytes], tuple[str, NDArray]] = {}

    def name(self, array: NDArray) -> str:
        """Return the name of the table with these values."""
        return self._arrays.setdefault((array.dtype.name, array.tobytes()), (f"table{len(self._arrays)}", array))[0]

    @property
    def size(self) -> int:
        """The bytes of all tables."""
        return sum(array.nbytes for _, array in self._arrays.values())

    def definitions(self) -> str:
        """Write the tables as C."""
        return "\n".join(
            f"static const {c_type(array.dtype)} {name}[] MAYBE_UNUSED = {{\n{_listed(array)}\n}};"
            for name, array in self._arrays.values()
        )


class UnionArena(Arena):
    """The memory of one function. Reading it through a union lets any type follow any other in the same space."""

    alignment = 4

    def address(self, builder: ir.IRBuilder, buffer: Buffer) -> ir.Value:
        if not (buffer.constant or buffer.argument):
            self.use(buffer)
        return Address(buffer)


def c_type(dtype: np.dtype) -> str:
    """Name a NumPy type in C."""
    return "float" if dtype == np.float32 else f"{dtype.name}_t"


def literal(value: float | np.number) -> str:
    """Write an integer, or else a float32 exactly."""
    if isinstance(value, int | np.integer):
        return str(value) if value > -(2**31) else "INT32_MIN"
    with np.errstate(over="ignore"):
        text = str(np.float32(value))
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(text, f"{text}f")


def _listed(array: NDArray) -> str:
    values = list(map(literal, array.ravel()))
    return textwrap.indent("\n".join(", ".join(values[at : at + 8]) + "," for at in range(0, len(values), 8)), "    ")
