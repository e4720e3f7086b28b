"""A compiled graph, and the machine that it is compiled for."""

import llvmlite.binding as llvm
from msgspec import Struct

# int predict(float **windows, float **answers, int64_t count, char *constants, char *arena)
# It returns 1 if the sum of the squares of some window's samples is not finite.
ENTRY = "predict"
ALIGNMENT = 64  # of the constants and the arena: a cache line, and the widest vector


class Machine(Struct, frozen=True):
    """A processor, by LLVM's names."""

    triple: str
    cpu: str
    features: str


class Program(Struct, frozen=True):
    code: bytes  # an object file that defines ENTRY and needs no other symbol
    constants: bytes
    arena_bytes: int
    processor: str  # the form of vector code
    window: int
    classes: int


def this_machine() -> Machine:
    """Describe the processor that this process runs on."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # the system does not say, so only portable code is safe
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
