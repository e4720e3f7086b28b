"""A compiled graph, and the machine that it is compiled for."""

import llvmlite.binding as llvm
from msgspec import Struct

ENTRY = "predict"  # int predict(float *windows, float *answers, int64_t count, char *constants, char *arena)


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
