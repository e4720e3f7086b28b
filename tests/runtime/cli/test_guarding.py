"""`powerrt` under faults, on real pseudo-terminals and with a real Mosquitto."""

import fcntl
import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from firmware_bridge import Recording
from firmware_bridge.files import write_recording
from runtime.model import DEMO
from tests.firmware_bridge.helpers import Terminal, repeating
from tests.runtime.broker import free_port, until
from tests.runtime.watch.helpers import guard, story
from tests.support import POWERRT, events, needs, refusal, run, saved

CALM, FLOOD = story(("service", 12)), story(("flood", 12))


def lines(samples, rate_hz=5000):
    return f"\n# powerrt rate_hz={rate_hz} unit=W\n".encode() + "".join(f"{value:.3f}\n" for value in samples).encode()


class Guard:
    """One powerrt on one pseudo-terminal. While the test writes nothing, the monitor repeats its last samples."""

    def __init__(self, stack, folder, broker):
        self.stack, self.broker, self.metrics = stack, broker, free_port()
        self.terminal, self.model = Terminal(), saved(guard(), folder / "guard.onnx")
        stack.callback(self.terminal.close)
        self.mqtt = f"mqtt://127.0.0.1:{broker.port}"
        broker.start()

    def start(self, *options, **streams):
        command = [*POWERRT, "--port", self.terminal.path, "--model", self.model, "--mqtt", self.mqtt, *options]
        process = self.stack.enter_context(
            subprocess.Popen([*command, "--metrics", str(self.metrics)], stderr=subprocess.PIPE, **streams)
        )
        self.stack.callback(process.kill)
        assert any(line.startswith(b"Model") for line in process.stderr)
        return process

    @contextmanager
    def playing(self, samples, rate_hz=5000):
        chunks = iter(np.resize(samples, (2000, 3750)))
        with repeating(lambda: self.terminal.write(lines(next(chunks), rate_hz)), 12):
            yield

    def reaches(self, state):
        until(lambda: self.broker.hears("/state")[-1] == state)

    def retained(self, *names):
        return [self.broker.hears(f"/{name}")[-1] for name in names]

    def metric(self, name, **labels):
        text = urlopen(f"http://127.0.0.1:{self.metrics}/metrics").read().decode()
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        (value,) = (s.value for s in samples if s.name == f"powerrt_{name}" and labels.items() <= s.labels.items())
        return value


@pytest.fixture
def rig(folder, broker):
    with ExitStack() as stack:
        yield Guard(stack, folder, broker)


pytestmark = needs("mosquitto")


def test_a_stream_that_slows_is_blind_in_every_output(rig):
    screen = Terminal()
    rig.stack.callback(screen.close)
    rig.start(stdout=screen._slave, env={**os.environ, "TERM": "xterm", "COLUMNS": "160"})
    assert [rig.metric("alarms_total", reason=reason) for reason in ("anomalous", "unfamiliar", "silent", "blind")] == [
        0
    ] * 4
    assert rig.metric("gaps_total") == rig.metric("windows_total", label="normal") == 0
    with rig.playing(CALM):
        rig.reaches("guarded")
        until(lambda: rig.retained("alarm", "verdict") == ["OFF", "normal"])
    with rig.playing(FLOOD, rate_hz=4500):
        until(lambda: rig.retained("state", "alarm", "verdict") == ["blind", "ON", "blind"])
        until(lambda: any(json.loads(each)["reason"] == "blind" for each in rig.broker.hears("/event")))
        assert rig.metric("state", state="blind") == rig.metric("alarms_total", reason="blind") == 1
        assert rig.metric("alarm_active") >= 1
        shown = bytearray()
        until(lambda: shown.extend(screen.received()) or b"timing only" in shown)
    row = shown[shown.rindex(b"timing only") :].partition(b"\n")[0]
    assert b"blind" in row and b"normal" not in row and b"ALARM blind" in shown


@pytest.mark.parametrize("fault", ["full", "closed"])
def test_a_stdout_that_is_not_read_stalls_nothing(rig, fault):
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, 4096)))
    process = rig.start("--json", stdout=write_end)
    os.close(write_end)
    os.close(read_end) if fault == "closed" else rig.stack.callback(os.close, read_end)
    with rig.playing(CALM):
        rig.reaches("guarded")
    with rig.playing(FLOOD):
        until(lambda: any(json.loads(each)["reason"] == "anomalous" for each in rig.broker.hears("/event")))
    assert process.poll() is None
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0 and (b"the other outputs go on" in process.stderr.read()) == (fault == "closed")
    until(lambda: rig.retained("status") == ["offline"])


def test_a_restart_during_an_attack_gives_no_all_clear(rig):
    for at_start in (np.nan, 1):  # The second start takes the open alarm from the history.
        process = rig.start(stdout=subprocess.DEVNULL)
        np.testing.assert_equal(rig.metric("alarm_active"), at_start)
        with rig.playing(FLOOD):
            until(
                lambda: (
                    rig.metric("windows_total", label="anomalous") + rig.metric("windows_total", label="unfamiliar") > 2
                )
            )
            rig.reaches("alarm")
        process.terminate()
        process.wait()
    assert set(rig.broker.hears("/alarm")) == {"ON"}


def test_a_second_powerrt_leaves_the_first_alone(rig):
    rig.start(stdout=subprocess.DEVNULL)
    other = Terminal()
    rig.stack.callback(other.close)
    with rig.playing(CALM):
        rig.reaches("guarded")
        common = ["--port", rig.terminal.path, "--model", rig.model, "--mqtt", rig.mqtt]
        assert "in use" in refusal("powerrt", *common)
        assert "already publishes" in refusal("powerrt", *common, "--port", other.path)
        assert rig.broker.hears("/status") == ["online"] and "ON" not in rig.broker.hears("/alarm")


def test_a_ports_password_is_in_no_output(rig):
    command = [
        "--port",
        f"mqtt://user:s3cret@127.0.0.1:{rig.broker.port}/plug",
        "--model",
        rig.model,
        "--mqtt",
        rig.mqtt,
    ]
    with subprocess.Popen([*POWERRT, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        rig.broker.hears("/state/config")
        process.terminate()
        assert "s3cret" not in process.stdout.read() + str(rig.broker.heard)


def test_models_are_paired_with_ports_in_order(folder):
    own = saved(guard(), folder / "guard.onnx")
    with ExitStack() as stack:
        first, second = terminals = Terminal(), Terminal()
        for terminal in terminals:
            stack.callback(terminal.close)
            os.set_blocking(terminal.master, False)
            stack.enter_context(repeating(lambda terminal=terminal: write_if_read(terminal), 20))
        options = ["--port", first.path, "--model", own, "--port", second.path, "--model", DEMO]
        found = events(run("powerrt", *options, "--json", "--count", "6").stdout, "window")
    assert {(each["source"], len(each["probabilities"])) for each in found} == {(first.path, 2), (second.path, 4)}


def write_if_read(terminal):
    with suppress(BlockingIOError):
        terminal.write(lines(CALM[:500]))


def test_every_file_is_replayed_even_with_a_name_in_latin_1(folder):
    calm, flood = (write_recording(Recording("", each, 5000, "W"), folder, "a") for each in (CALM, FLOOD))
    flood, model = flood.rename(os.fsdecode(b"fl\xf6\xf6d.pwr")), saved(guard(), folder / os.fsdecode(b"\xe9.onnx"))
    *found, summary = events(
        run("powerrt", "--replay", calm.name, "--replay", flood, "--model", model, "--json").stdout
    )
    assert summary["states"] == {"a.pwr": "guarded", "fl\\xf6\\xf6d.pwr": "alarm"} and summary["windows"] == 16
    assert [each["source"] for each in found if each["event"] == "alarm"] == ["fl\\xf6\\xf6d.pwr"]
