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
    watts[[10, 20]] = np.nan  # a failed transfer, and a reading out of range
    assert chunk.samples == pytest.approx(watts, abs=6e-4, nan_ok=True)
    assert (chunk.unit, chunk.rate_hz, chunk.simulated) == ("W", 5000, False)


def test_a_blocked_serial_port_shows_as_a_counted_dropout(board):
    decoded = FramedDecoder().feed(board("1", "1", "400").stdout)
    assert 0 < sum(dropout.lost for dropout in dropouts(decoded)) == 2000 - len(samples(decoded))


def test_another_chip_is_refused(board):
    assert board(CHIPS["INA228"], CHIPS["INA226"], "0").returncode == 1


def test_the_sketch_compiles_for_an_uno(tmp_path):
    builder = shutil.which("arduino-builder") or pytest.skip("needs arduino-builder and arduino-core-avr")
    hardware = ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    # Debian 12's core needs this macro, which its compiler defines only for C.
    flags = ["-tools", "/usr/bin", "-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]
    target = ["-fqbn", "arduino:avr:uno", "-build-path", tmp_path]
    subprocess.run([builder, "-compile", *hardware, *flags, *target, FIRMWARE / "firmware.ino"], check=True)
    assert (tmp_path / "firmware.ino.hex").stat().st_size
