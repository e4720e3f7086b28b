"""A compiled graph."""

from msgspec import Struct

ALIGNMENT = 64  # The constants and the arena start on a cache line, which is also the widest vector.
GROUP = 8  # A recurrent graph takes this many windows together.
KERNEL = "predict"
THREADS = 512  # On a GPU, this many work on each window. More would leave each too few registers.


class Program(Struct, frozen=True):
    """Machine code with all that it needs. Its entry is the C function

        int predict(float **windows, float **answers, int64_t count, char *constants, char *arena)

    which returns 1 if the sum of the squares of some window's samples is not finite. For a GPU, the code is the PTX of

        void predict(float *windows, float *answers, char *constants, char *arenas)

    which takes one block of `THREADS` per window. Each has `shared_bytes`, and also `arena_bytes` of `arenas`.
    """

    code: bytes
    entry: int  # The offset in `code`, on a CPU.
    constants: bytes
    arena_bytes: int
    processor: str  # The name of the form of vector code.
    window: int
    classes: int
    shared_bytes: int = 0
