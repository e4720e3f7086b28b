"""Reading monitors through real pseudo-terminals and sockets."""

import math
import os
import socket
import subprocess
import sys
import termios
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.ports import open_ports
from firmware_bridge.protocols.framed import FramedEncoder
from firmware_bridge.recording import Recording
from firmware_bridge.settings import Settings
from firmware_bridge.simulation.devices import simulate
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from tests.firmware_bridge.helpers import (
    before_first_gap,
    blocks,
    collect,
    dropouts,
    enough,
    repeating,
    samples,
    went_down,
)

STEADY = Recording("steady", np.full(5000, 2.5, np.float32), 5000, "W")


def of(source, items):
    return [item for item in items if item.source == source]


def test_a_file_written_at_once_arrives_line_for_line(terminal):
    values = np.random.default_rng(0).normal(40, 9, 80_000)
    with open_ports([terminal.path], Settings(rate_hz=2000)) as batches:
        terminal.write_later("".join(f"{value!r}\n" for value in values.tolist()).encode())
        items = collect(batches, enough(len(values)))
        terminal.close()
        items += collect(batches, went_down)
    assert np.array_equal(samples(items), values.astype(np.float32))
    assert {block.format for block in blocks(items)} == {(2000, None, False)} and items[-1].down


def test_a_flood_waits_for_a_slow_consumer_without_loss(monkeypatch):
    monkeypatch.setattr("firmware_bridge.ports.backlog.MAX_BATCHES", 2)
    recording = replace(simulate("router", "service", 120, seed=0), gaps=(1234,))
    with VirtualPlug([recording], speed=math.inf) as plug, open_ports([plug.path], Settings()) as batches:
        time.sleep(1.2)
        items = collect(batches, enough(len(recording.samples)))
    assert np.array_equal(samples(items), recording.samples)
    assert len(before_first_gap(items)) == 1234
    assert {block.format for block in blocks(items)} == {(5000, "W", True)}


def test_monitors_are_autodetected_and_faulty_ones_disturb_no_other(terminals, tmp_path):
    bare, noisy, endless, silent, unclear = (terminals() for _ in range(5))
    random, missing = np.random.default_rng(0), str(tmp_path / "ttyUSB9")
    with ExitStack() as stack:
        plugs = [
            stack.enter_context(VirtualPlug(repeat(STEADY), name)).path for name in ("framed", "smartpower3", "cse7766")
        ]
        stack.enter_context(repeating(lambda: bare.write(b"2.5\r\n"), 10))
        stack.enter_context(repeating(lambda: noisy.write(random.bytes(50)), 5))
        stack.enter_context(repeating(lambda: endless.write(b"1" * 50), 5))
        stack.enter_context(repeating(lambda: unclear.write(b"a: 1, b: 2\n"), 5))
        good, bad = [*plugs, bare.path], [noisy.path, endless.path, silent.path, unclear.path, missing]
        with open_ports(good + bad, Settings()) as batches:
            items = collect(batches, lambda got: all(blocks(of(p, got)) for p in good) and all(of(p, got) for p in bad))
    for path, rate_hz in zip(good, [5000, 100, 9.5, 10], strict=True):
        assert samples(of(path, items)) == pytest.approx(2.5, abs=1e-3)
        assert blocks(of(path, items))[0].rate_hz == pytest.approx(rate_hz, rel=0.2)
        assert not any(block.simulated for block in blocks(of(path, items)))
    for path, words in zip(bad, ["--baud", "--baud", "no data", "--column", "there is no port"], strict=True):
        [gap] = of(path, items)
        assert gap.down and words in gap.reason
    assert not any(terminal.received() for terminal in (bare, noisy, endless, silent, unclear))


@pytest.mark.parametrize(("protocol", "volts", "count"), [("ppk2", 5, 30_000), ("bl0942", None, 2), ("pzem", None, 1)])
def test_monitors_that_need_commands(protocol, volts, count):
    settings = Settings(protocol=protocol, volts=volts, scale=2)
    with VirtualPlug(repeat(STEADY), protocol) as plug, open_ports([plug.path], settings) as batches:
        items = collect(batches, enough(count))
    assert np.allclose(samples(items), 5, atol=0.02) and blocks(items)[0].unit == "W"


def test_autodetection_tries_other_baud_rates(terminal):
    encoder, random = FramedEncoder(STEADY), np.random.default_rng(0)

    def send():  # At a wrong baud rate, a UART receives noise.
        frames = encoder.encode(STEADY.samples[:250])
        terminal.write(frames if termios.tcgetattr(terminal.master)[4] == termios.B500000 else random.bytes(100))

    with repeating(send, 20), open_ports([terminal.path], Settings()) as batches:
        assert samples(collect(batches, enough(1))) == pytest.approx(2.5)


def test_a_ppk2_is_told_only_to_stop_and_to_describe_itself(terminal):
    with open_ports([terminal.path], Settings(protocol="ppk2")) as batches:
        next(batches)
    sent = b"".join(iter(terminal.received, b""))  # One read may miss a byte that the kernel is still passing on.
    assert set(sent) <= {0x07, 0x19} and sent.endswith(b"\x07")


def test_a_sensor_that_reads_below_zero_is_pointed_out(terminal, caplog):
    with open_ports([terminal.path], Settings(rate_hz=10, unit="mW")) as batches:
        terminal.write(b"-2000\n" * 3)
        assert samples(collect(batches, enough(3))).tolist() == [-2] * 3
    assert "--scale -1" in caplog.text


def test_half_the_samples_missing_then_a_stall(terminal):
    with open_ports([terminal.path], Settings(rate_hz=1000)) as batches:
        with repeating(lambda: terminal.write(b"1\n" * 10), 50):
            assert "too few samples" in dropouts(collect(batches, dropouts))[0].reason
        assert dropouts(collect(batches, went_down))[-1].reason == "no data"


def test_unplug_and_replug_under_another_name(terminals, tmp_path):
    first, second, link = terminals(), terminals(), tmp_path / "by-id"
    link.symlink_to(first.path)
    with open_ports([str(link)], Settings(rate_hz=10)) as batches:
        first.write(b"1\n1\n1\n12.")
        before = collect(batches, enough(3))
        link.unlink()
        first.close()
        before += collect(batches, went_down)
        link.symlink_to(second.path)
        with repeating(lambda: second.write(b"2\n"), 20):
            after = collect(batches, enough(3))
    assert samples(before).tolist() == [1, 1, 1] and len(dropouts(before)) == 1
    assert set(samples(after)) == {2}


def test_an_unclear_column_is_raised_from_the_batches(terminal):
    with open_ports([terminal.path], Settings()) as batches, pytest.raises(UserError, match="--column from 'a', 'b'"):
        terminal.write(b"a,b\n" + b"1,2\n" * 5)
        collect(batches, went_down)


def test_a_port_in_use(terminal):
    with open_ports([terminal.path], Settings()), pytest.raises(UserError, match="in use"):
        open_ports([terminal.path], Settings()).__enter__()
    with open_ports([terminal.path], Settings()):
        pass


@pytest.mark.parametrize(
    ("port", "settings", "words"),
    [
        ("/dev/ttyUSB99", {}, "there is no port"),
        (__file__, {}, "--replay"),
        ("nonsense://x", {}, "cannot open"),
        ("mqtt://localhost/tele/+/SENSOR", {}, "no wildcards"),
        ("mqtt://localhost", {}, "names no topic"),
        ("/dev/ttyUSB99", {"protocol": "morse"}, "choose from lines"),
        ("/dev/ttyUSB99", {"rate_hz": 0}, "--rate"),
        ("/dev/ttyUSB99", {"supply": "source"}, "--volts"),
        ("/dev/ttyUSB99", {"supply": "source", "volts": 3.3}, "for a PPK2"),
    ],
)
def test_mistakes_are_named_on_opening(port, settings, words):
    with pytest.raises(UserError, match=words):
        open_ports([port], Settings(**settings)).__enter__()


def test_a_denied_port_names_its_group(terminal):
    os.fchmod(terminal._slave, 0)
    script = (
        "import os, sys; from firmware_bridge.ports import *\n"
        "if not os.getuid(): os.setuid(65534)\n"
        "open_ports(sys.argv[1:], Settings()).__enter__()"
    )
    result = subprocess.run([sys.executable, "-c", script, terminal.path], capture_output=True, text=True)
    assert "UserError: permission denied" in result.stderr and "usermod -aG" in result.stderr


def test_a_socket_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        with open_ports([url], Settings(rate_hz=100)) as batches:
            with server.accept()[0] as client:
                client.sendall(b"1\n2\n3\n")
            assert samples(collect(batches, went_down)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("boot", [b"".join(b"WiFi attempt: %d\n" % count for count in range(1, 5)), b"3\n2\n1\n"])
def test_boot_messages_at_first_start_on_a_reboot_and_after_a_replug(terminals, tmp_path, boot):
    first, second, link = terminals(), terminals(), tmp_path / "by-id"
    link.symlink_to(first.path)
    run = boot + b"Power: 2.5 W\n" * 3
    with open_ports([str(link)], Settings(rate_hz=10)) as batches:
        first.write(run + run)
        items = collect(batches, enough(6))
        link.unlink()
        first.close()
        link.symlink_to(second.path)
        with repeating(lambda: second.write(run), 4):
            items += collect(batches, enough(3))
    assert set(samples(items)) == {2.5}


def test_a_port_that_gave_readings_outlives_an_error(terminal):
    with open_ports([terminal.path], Settings(rate_hz=10, unit="W")) as batches:
        terminal.write(b"Power: 2.5 W\n" * 3)
        collect(batches, enough(3))
        with repeating(lambda: terminal.write(b"Power: 2500 mW\n"), 10):
            collect(batches, lambda items: any("--unit says W" in gap.reason for gap in dropouts(items)))
        terminal.write(b"Power: 3.5 W\n")
        with repeating(lambda: terminal.write(b"Power: 3.5 W\n"), 10):
            assert set(samples(collect(batches, enough(1)))) == {3.5}


def test_one_of_several_ports_comes_right_after_an_error(terminals):
    first, second = terminals(), terminals()
    with open_ports([first.path, second.path], Settings(rate_hz=10)) as batches:
        second.write(b"1,2,3\n" * 4)
        assert "--column" in of(second.path, collect(batches, lambda items: of(second.path, items)))[0].reason
        second.write(b"volts,power\n" + b"5,2.5\n" * 3)
        assert samples(collect(batches, enough(3))).tolist() == [2.5] * 3


def test_a_late_announcement_and_no_reading_through_a_terminal(terminal):
    with open_ports([terminal.path], Settings(rate_hz=10)) as batches:
        terminal.write(b"2500\n" * 3)
        assert all(block.provisional for block in blocks(collect(batches, enough(3))))
        terminal.write(b"# powerrt unit=mW\n2500\n9.91e37\n")
        [block] = blocks(collect(batches, enough(2)))
    assert block.samples == pytest.approx([2.5, math.nan], nan_ok=True) and not block.provisional


def test_a_burst_at_the_start_gives_no_wrong_rate(terminal):
    with open_ports([terminal.path], Settings()) as batches:
        terminal.write(b'{"power":1}\n')
        time.sleep(2.6)
        with repeating(lambda: terminal.write(b'{"power":1}\n'), 10):
            assert blocks(collect(batches, blocks))[0].rate_hz == pytest.approx(10, rel=0.3)
