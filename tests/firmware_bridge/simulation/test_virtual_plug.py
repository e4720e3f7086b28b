"""The virtual plug and its command."""

import os
import subprocess
import sys
import threading
import time

import numpy as np

from firmware_bridge.ports import open_ports
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from tests.firmware_bridge.helpers import (
    blocks,
    collect,
    enough,
    samples,
)


def test_the_plug_waits_for_a_reader_and_serves_a_later_one_nothing_stale():
    ramp = Recording("ramp", np.arange(1e5, dtype=np.float32), 200, "W", simulated=True)
    with VirtualPlug([ramp]) as plug:
        time.sleep(0.3)
        with open_ports([plug.path], Settings()) as batches:
            first = samples(collect(batches, enough(1)))
        idle = os.open(plug.path, os.O_RDONLY | os.O_NOCTTY)
        time.sleep(0.5)
        os.close(idle)
        with open_ports([plug.path], Settings(rate_hz=200)) as batches:
            later = collect(batches, enough(1))
    assert first[0] == 0 and samples(later)[0] > first[-1] and blocks(later)[0].simulated
    assert not any(thread.name in ("virtual plug", "powerrt reader") for thread in threading.enumerate())


def test_the_plug_command_prints_its_path_first():
    command = [sys.executable, "-m", "firmware_bridge", "--device", "camera", "--script"]
    with subprocess.Popen([*command, "idle"], stdout=subprocess.PIPE, text=True) as process:
        try:
            with open_ports([process.stdout.readline().strip()], Settings()) as batches:
                assert blocks(collect(batches, enough(1)))[0].format == (5000, "W", True)
        finally:
            process.kill()
    refused = subprocess.run([*command, "idle:3,dancing:3"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
