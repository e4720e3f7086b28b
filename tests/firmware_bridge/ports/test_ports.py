"""Real pseudo-terminals, sockets and a real broker."""

import math
import os
import shutil
import socket
import subprocess
import sys
import termios
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
from paho.mqtt import publish
from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge.errors import UserError
from firmware_bridge.ports import Settings, open_ports
from firmware_bridge.ports.discovery import find_again, list_ports
from firmware_bridge.protocols.framed import FramedEncoder
from firmware_bridge.recording import Recording
from firmware_bridge.simulation.devices import simulate
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from firmware_bridge.stream import Block
from tests.firmware_bridge.helpers import before_first_gap, collect, enough, losses, repeating, samples, went_down

STEADY = Recording("steady", np.full(5000, 2.5, np.float32), 5000, "W")


def of(source, items):
    return [item for item in items if item.source == source]


def blocks(items):
    return [item for item in items if isinstance(item, Block)]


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


def test_monitors_are_recognised_by_listening_and_troubled_ones_disturb_no_other(terminals, tmp_path):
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
def test_monitors_that_must_be_spoken_to(protocol, volts, count):
    settings = Settings(protocol=protocol, volts=volts, scale=2)
    with VirtualPlug(repeat(STEADY), protocol) as plug, open_ports([plug.path], settings) as batches:
        items = collect(batches, enough(count))
    assert np.allclose(samples(items), 5, atol=0.02) and blocks(items)[0].unit == "W"


def test_listening_tries_other_baud_rates(terminal):
    encoder, random = FramedEncoder(STEADY), np.random.default_rng(0)

    def send():  # as a UART would be heard
        frames = encoder.encode(STEADY.samples[:250])
        terminal.write(frames if termios.tcgetattr(terminal.master)[4] == termios.B500000 else random.bytes(100))

    with repeating(send, 20), open_ports([terminal.path], Settings()) as batches:
        assert samples(collect(batches, enough(1))) == pytest.approx(2.5)


def test_a_ppk2_is_told_only_to_stop_and_to_describe_itself(terminal):
    with open_ports([terminal.path], Settings(protocol="ppk2")) as batches:
        next(batches)
    sent = terminal.received()
    assert set(sent) <= {0x07, 0x19} and sent.endswith(b"\x07")


def test_a_sensor_that_reads_below_zero_is_pointed_out(terminal, caplog):
    with open_ports([terminal.path], Settings(rate_hz=10, unit="mW")) as batches:
        terminal.write(b"-2000\n" * 3)
        assert samples(collect(batches, enough(3))).tolist() == [-2] * 3
    assert "--scale -1" in caplog.text


def test_half_the_samples_missing_then_a_stall(terminal):
    with open_ports([terminal.path], Settings(rate_hz=1000)) as batches:
        with repeating(lambda: terminal.write(b"1\n" * 10), 50):
            assert "too few samples" in losses(collect(batches, losses))[0].reason
        assert losses(collect(batches, went_down))[-1].reason == "no data"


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
    assert samples(before).tolist() == [1, 1, 1] and len(losses(before)) == 1
    assert set(samples(after)) == {2}


def test_a_renamed_usb_port_is_found_by_its_identity():
    def port(device, serial_number, location):
        info = ListPortInfo(device, skip_link_detection=True)
        info.vid, info.pid, info.serial_number, info.location = 0x1915, 0xC00A, serial_number, location
        return info

    attached = [port("ACM0", "OTHER1", "1-1:1.1"), port("ACM1", "E75A12", "1-3:1.3"), port("ACM2", "E75A12", "1-3:1.1")]
    assert find_again(port("ACM0", "E75A12", "1-1:1.1"), attached) == "ACM2"
    assert find_again(port("USB0", None, "1-2"), [port("USB0", None, "1-4"), port("USB1", None, "1-2")]) == "USB1"
    assert find_again(port("USB0", None, "1-2"), [port("USB0", None, "1-4")]) is None
    assert all(row.device for row in list_ports())


def test_a_question_is_raised_from_the_ticks(terminal):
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
def test_mistakes_are_named_at_entry(port, settings, words):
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


@contextmanager
def broker(folder, port):
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("needs mosquitto")
    with subprocess.Popen([program, "-c", folder / "mosquitto.conf"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("running" in line for line in process.stderr)
            yield
        finally:
            process.kill()


def test_mqtt_plugs_through_a_restart_of_the_broker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    messages = {
        "tele/plug/SENSOR": '{"ENERGY":{"Power":7.5,"ApparentPower":9}}',
        "shellies/plug/relay/0/power": "7.5",
        "plus/status/switch:0": '{\n"id":0,\n"apower":7.5}',
    }
    urls = [f"mqtt://me:secret@127.0.0.1:{port}/{topic}" for topic in messages]

    def read_all(batches):
        with repeating(lambda: publish.multiple(list(messages.items()), "127.0.0.1", port), 10):
            return collect(batches, lambda items: len({block.source for block in blocks(items)}) == 3)

    with ExitStack() as stack:
        with broker(tmp_path, port):
            publish.single("tele/plug/SENSOR", '{"ENERGY":{"Power":99}}', retain=True, hostname="127.0.0.1", port=port)
            batches = stack.enter_context(open_ports(urls, Settings(rate_hz=1)))
            items = read_all(batches)
        items += collect(batches, lambda items: sum(gap.down for gap in losses(items)) == 3)
        with broker(tmp_path, port):
            items += read_all(batches)
    assert set(samples(items)) == {7.5} and {block.unit for block in blocks(items)} == {"W"}
    assert not any("secret" in item.source for item in items)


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
