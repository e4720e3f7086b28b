"""A compiled graph."""

from msgspec import Struct

ALIGNMENT = 64  # The constants and the arena start on a cache line, which is also the widest vector.
GROUP = 8  # A recurrent graph takes this many windows together.


class Program(Struct, frozen=True):
    """Machine code with all that it needs. Its entry is the C function

        int predict(float **windows, float **answers, int64_t count, char *constants, char *arena)

    which returns 1 if the sum of the squares of some window's samples is not finite.
    """

    code: bytes
    entry: int  # The offset in `code`.
    constants: bytes
    arena_bytes: int
    processor: str  # The name of the form of vector code.
    window: int
    classes: int
