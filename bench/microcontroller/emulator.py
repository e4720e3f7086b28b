"""Builds a program for QEMU's Cortex-M4 board, and runs it."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from firmware_bridge import UserError

HERE = Path(__file__).parent
CORTEX_M4 = ("-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"


class Emulation(NamedTuple):
    """What a program printed, as pairs of a text and a number, and its bytes of RAM and of flash."""

    lines: list[tuple[str, int]]
    ram: int
    flash: int


def emulate(folder: Path, arguments: list[str | Path], data: bytes, core: tuple[str, ...] = CORTEX_M4) -> Emulation:
    """Compile the sources and options in `arguments` into `folder`/a.out, and run that with `data` as its input."""
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        raise UserError(f"this needs {COMPILER} and {EMULATOR}; .ci/run names their Debian packages")
    linking = "-nostartfiles", "--specs=nano.specs", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
    board = "-I", HERE, "-T", HERE / "memory.ld", HERE / "board.c"
    subprocess.run([COMPILER, *core, "-O2", *linking, *board, *arguments, "-lm"], cwd=folder, check=True)
    (folder / "input").write_bytes(data)
    machine = "-M", "mps2-an386", "-nographic", "-semihosting", "-icount", "shift=0,sleep=off", "-kernel", "a.out"
    output = subprocess.run([EMULATOR, *machine], cwd=folder, input="", capture_output=True, text=True, check=True)
    *lines, (_, ram) = (
        (text, int(number)) for text, _, number in (each.rpartition(" ") for each in output.stderr.splitlines())
    )
    flash = subprocess.check_output(["arm-none-eabi-size", "a.out"], cwd=folder, text=True).split()[6]
    return Emulation(lines, ram, int(flash))
