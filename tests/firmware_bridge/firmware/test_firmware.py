import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import firmware_bridge
from firmware_bridge.protocols.framed import FramedDecoder
from tests.firmware_bridge.helpers import dropouts, samples

FIRMWARE = Path(firmware_bridge.__file__).parent / "firmware"
CHIPS = {"INA219": "0", "INA226": "1", "INA228": "2"}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    compiler = shutil.which("gcc") or pytest.skip("needs gcc")
    program = tmp_path_factory.mktemp("firmware") / "board"
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover"]
    sources = [Path(__file__).parent / "board.c", *FIRMWARE.glob("*.c")]
    subprocess.run([compiler, *strict, f"-I{FIRMWARE}", *sources, "-o", program], check=True)
    return lambda *arguments: subprocess.run([program, *arguments], capture_output=True)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_c_core_sends_what_the_decoder_reads(board, chip):
    [chunk] = FramedDecoder().feed(board(CHIPS[chip], CHIPS[chip], "0").stdout)
    watts = 5 * (0.3 + 1e-4 * np.arange(2000))
    watts[[10, 20, 21, 22]] = np.nan  # a failed transfer, and readings out of range
    assert chunk.samples == pytest.approx(watts, abs=6e-4, nan_ok=True)
    assert (chunk.unit, chunk.rate_hz, chunk.simulated) == ("W", 5000, False)


def test_a_blocked_serial_port_shows_as_a_counted_dropout(board):
    decoded = FramedDecoder().feed(board("1", "1", "400").stdout)
    assert 0 < sum(dropout.lost for dropout in dropouts(decoded)) == 2000 - len(samples(decoded))


def test_another_chip_is_refused(board):
    assert board(CHIPS["INA228"], CHIPS["INA226"], "0").returncode == 1


@pytest.fixture(scope="module")
def uno(tmp_path_factory):
    """Compiles the sketch for a chip, and returns a function that runs it on an emulated Uno."""
    if not (shutil.which("arduino-builder") and shutil.which("gcc") and Path("/usr/include/simavr").exists()):
        pytest.skip("needs gcc, arduino-builder, arduino-core-avr and libsimavr-dev")
    folder, build = tmp_path_factory.mktemp("uno"), tmp_path_factory.mktemp("build")
    sketch = shutil.copytree(FIRMWARE, folder / "firmware") / "firmware.ino"
    source = Path(__file__).parent / "uno.c"
    subprocess.run(["gcc", "-O2", f"-I{FIRMWARE}", source, "-lsimavr", "-o", folder / "uno"], check=True)
    hardware = ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    # Debian 12's core needs this macro, which its compiler defines only for C.
    flags = ["-tools", "/usr/bin", "-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
    target = ["-fqbn", "arduino:avr:uno", "-build-path", build]

    def flash(chip):
        sketch.write_text(re.sub(r"CHIP = POWERRT_\w+", f"CHIP = POWERRT_{chip}", sketch.read_text()))
        subprocess.run(["arduino-builder", "-compile", *hardware, *flags, *target, sketch], check=True)
        command = [folder / "uno", build / "firmware.ino.elf", CHIPS[chip]]
        return lambda edge_cycles: subprocess.check_output([*command, str(edge_cycles)])

    return flash


@pytest.mark.parametrize("chip", CHIPS)
def test_an_emulated_uno_sends_a_whole_window(uno, chip):
    run = uno(chip)
    for edge_cycles in (0, 5):  # I2C at 400 kHz allows edges of 300 ns, which is 5 cycles.
        decoded = FramedDecoder().feed(run(edge_cycles))
        assert not dropouts(decoded)
        assert samples(decoded)[:7500] == pytest.approx(np.full(7500, 1.5), abs=6e-4)
