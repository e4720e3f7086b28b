"""The commands as users type them, against real pseudo-terminals."""

import os
import pty
import re
import resource
import signal
import subprocess
import sys
import threading
import time
import tty
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

from firmware_bridge.files import write_recording
from firmware_bridge.simulation.devices import simulate, simulate_script
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from runtime.model import DEMO
from tests.support import POWERRT, events, needs, refusal, run


@contextmanager
def virtual_plug(*options):
    command = [sys.executable, "-m", "firmware_bridge", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as plug:
        try:
            yield plug.stdout.readline().strip()
        finally:
            plug.kill()


@contextmanager
def bare_numbers(rate_hz):
    (master, slave), done = pty.openpty(), threading.Event()
    tty.setraw(slave)

    def print_numbers():
        began, sent = time.monotonic(), 0
        while not done.wait(0.005):
            due = int((time.monotonic() - began) * rate_hz)
            os.write(master, b"2.50\r\n" * (due - sent))
            sent = due

    (writer := threading.Thread(target=print_numbers)).start()
    try:
        yield os.ttyname(slave)
    finally:
        done.set()
        writer.join()
        os.close(master), os.close(slave)


def test_three_commands_guard_a_device(folder):
    with virtual_plug("--script", "service", "--speed", "inf") as port:
        assert (
            "recordings/normal/"
            in run("powerrt", "record", "--port", port, "--label", "normal", "--seconds", "300").stdout
        )
    listing_imports = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    assert "| torch\n" not in re.sub(
        r"\| +", "| ", run("export", "--model", "baseline", "--data", "recordings", env=listing_imports).stderr
    )
    with virtual_plug("--script", "service:60,flood:15,service:30", "--speed", "30", "--seed", "9") as port:
        found = events(run("powerrt", "--port", port, "--json", "--count", "70").stdout)
    alarm, clear = (event for event in found if event["event"] in ("alarm", "clear"))
    assert 60 <= alarm["start"] / 5000 <= 70 - 1.5 and clear["event"] == "clear"
    assert "higher" in alarm["explanation"] and (folder / alarm["recording"]).exists()
    assert set(found[0]["probabilities"]) == {"normal", "anomalous"}


@pytest.mark.parametrize("rate_hz", [0.5, 10, 500])
def test_a_slow_plug_is_timed_and_shown_the_way_to_a_model(rate_hz):
    with bare_numbers(rate_hz) as port:
        done = run("powerrt", "--port", port, "--model", DEMO, "--count", "1", "--json")
    notice, timing, summary = (event for event in events(done.stdout) if event["event"] != "gap")
    assert f"powerrt record --port {port} --label normal" in notice["message"] and "python -m export" in done.stderr
    assert (timing["rate_hz"], timing["level"]) == (pytest.approx(rate_hz, rel=0.2), 2.5)
    assert timing["latency_us"] > 0 and timing["windows_per_s"] > 0 and summary["windows"] == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_with_the_summary(stop, folder):
    with VirtualPlug(simulate_script("camera", [("idle", np.inf)], 0), speed=10) as plug:
        process = subprocess.Popen(
            [*POWERRT, "--port", plug.path, "--model", DEMO, "--json"], stdout=subprocess.PIPE, text=True
        )
        first = process.stdout.readline()
        process.send_signal(stop)
        *windows, summary = events(first + process.stdout.read())
    assert process.wait() == 0 and summary["windows"] == len(windows) == summary["counts"]["idle"]


def test_two_plugs_one_of_which_is_missing(folder):
    with VirtualPlug(simulate_script("camera", [("idle", np.inf)], 0), "framed", speed=10) as plug:
        found = events(
            run("powerrt", "--port", plug.path, "--port", "absent", "--model", DEMO, "--json", "--count", "3").stdout
        )
    assert [(event["event"], event["device"]) for event in found[:-1]] == [
        ("gap", "absent"),
        *[("window", plug.path)] * 3,
    ]


def test_replay_converts_units_and_a_closed_pipe_is_no_error(folder):
    samples = simulate("router", "service", 6, 0).samples
    rows = "".join(f"{index / 5:.1f},{1000 * value:.0f}\n" for index, value in enumerate(samples))
    (folder / "trace.csv").write_text("Time (ms),Power (mW)\n" + rows)
    write_recording(simulate("router", "service", 6, 0), folder, "trace")
    text, own = (
        events(run("powerrt", "--replay", name, "--model", DEMO, "--json").stdout, "window")
        for name in ("trace.csv", "trace.pwr")
    )
    assert [each["label"] for each in text] == ["unvalidated"] * 4 and own[0]["label"] == "service"
    assert [each["probabilities"] for each in text] == [pytest.approx(each["probabilities"], abs=0.02) for each in own]
    command = [*POWERRT, "--replay", "trace.pwr", "--model", DEMO, "--hop", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert len(process.stderr.readlines()) == 1 and process.wait() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--port", "/dev/no-such-plug", "--model", DEMO], "no port /dev/no-such-plug"),
        (["--replay", "good.pwr"], "no model in models/; make one with: python -m export"),
        (["--replay", "good.pwr", "--model", "absent.onnx"], "no model file absent.onnx"),
        (["--replay", "good.pwr", "--model", "cut.onnx"], "cut.onnx is truncated"),
        (["--replay", "good.pwr", "--model", "empty.csv"], "empty.csv is truncated, damaged or not an ONNX file"),
        (["--replay", "good.pwr", "--model", "foreign.onnx"], "foreign.onnx is not a powerrt model"),
        (["--replay", "slow.pwr", "--model", DEMO], "its rate is 2000 Hz and the model needs 5000 Hz"),
        (["--replay", "current.pwr", "--model", DEMO], "it gives current and the model reads power"),
        (["--replay", "brief.pwr", "--model", DEMO], "one window takes 1.5 s"),
        (["--replay", "bare.csv", "--model", DEMO], "--rate"),
        (["--replay", "empty.csv", "--model", DEMO], "empty.csv holds no samples"),
        (["--demo", "--hop", "0"], "--hop"),
        (["--demo", "--mqtt", "mqtt://me:secret@127.0.0.1"], "POWERRT_MQTT_PASSWORD"),
        ([], "name one source"),
        (["--port", "a", "--scale", "2", "--port", "b", "--scale", "3"], "--scale is given more than once"),
        (["record", "--port", "a", "--label", "x", "--label", "y"], "--label is given more than once"),
        (["--port", "a", "--model", DEMO, "--model", DEMO], "2 models are given for 1 sources"),
        (["--replay", "good.pwr", "--replay", "good.pwr", "--model", DEMO], "twice"),
        (["--replay", "good.pwr", "--baud", "9600"], "--baud has no effect on a replay"),
        (["--demo", "--rate", "10"], "--rate has no effect on the demo"),
        (["bench", "--volts", "5"], "--volts has no effect without --meter"),
        (["--rate", "10", "record", "--label", "x"], "options go after the command"),
        (["--replay", "\x1b[2J", "--model", DEMO], r"\x1b[2J"),
    ],
)
def test_a_mistake_gets_one_line(folder, options, message):
    good, foreign = simulate("router", "idle", 2, 0), onnx.load(DEMO)
    variants = {
        "good": {},
        "slow": {"rate_hz": 2000},
        "current": {"unit": "A"},
        "brief": {"samples": good.samples[:99]},
    }
    for name, changes in variants.items():
        write_recording(replace(good, **changes), folder, name)
    foreign.ClearField("metadata_props")
    files = {
        "cut.onnx": DEMO.read_bytes()[:-500],
        "foreign.onnx": foreign.SerializeToString(),
        "empty.csv": b"",
        "bare.csv": b"1\n2\n",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert message in refusal("powerrt", *options)


@needs("setpriv")
def test_a_denied_port_gets_one_line():
    master, slave = pty.openpty()
    os.fchmod(slave, 0)
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*as_a_user, *POWERRT, "--port", os.ttyname(slave), "--model", DEMO], capture_output=True, text=True, timeout=60
    )
    os.close(master), os.close(slave)
    assert done.returncode == 2 and re.fullmatch(r"error: .*(permission|denied).*\n", done.stderr)


def test_the_live_view_appears_on_a_terminal(folder):
    master, slave = pty.openpty()
    with VirtualPlug(simulate_script("router", [("flood", np.inf)], 0), speed=5) as plug:
        command = [*POWERRT, "--port", plug.path, "--model", DEMO, "--count", "4"]
        process = subprocess.Popen(command, stdout=slave, env={**os.environ, "TERM": "xterm", "COLUMNS": "140"})
        screen = b""
        while b"the model is simulated" not in screen:
            screen += os.read(master, 65536)
    os.close(master), os.close(slave)
    assert process.wait() == 0
    assert all(
        part.encode() in screen for part in ("Verdict", "botnet 100%", "ALARM botnet", "▁", "5000 Hz", "throughput")
    )


@pytest.mark.parametrize("before", [[], ["record", "--label", "a"], ["--replay"], ["--demo", "--metrics"]])
def test_a_misplaced_address_shows_no_password(before):
    assert "hush" not in refusal("powerrt", *before, "mqtt://me:hush@127.0.0.1/topic")


def test_scale_and_offset_correct_a_replay(tmp_path):
    true = simulate("router", "service", 6, 1)
    replays = [
        ["--replay", write_recording(replace(true, samples=samples), tmp_path, name)]
        for name, samples in {"true": true.samples, "off": (true.samples - 3) / 2}.items()
    ]
    labels = [
        [event["label"] for event in events(run("powerrt", "--model", DEMO, "--json", *options).stdout, "window")]
        for options in (replays[0], replays[1], [*replays[1], "--scale", 2, "--offset", 3])
    ]
    assert labels[0] == labels[2] != labels[1]


def test_count_keeps_the_alarm_of_its_last_window(folder):
    path = write_recording(simulate("router", "flood", 9, 0), folder, "flood")
    found = events(run("powerrt", "--replay", path, "--model", DEMO, "--count", 2, "--json").stdout)
    assert [each["event"] for each in found] == ["window", "window", "alarm", "summary"] and found[-1]["windows"] == 2


def test_a_replay_with_no_room_for_its_samples_names_the_fix(folder):
    (folder / "long.csv").write_text("power_w\n" + "2.5\n" * 100_000)
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    options = "--replay", "long.csv", "--rate", 5000, "--model", DEMO, "--engine", "onnxruntime"
    (line,) = run("powerrt", *options, status=2, preexec_fn=no_room).stderr.splitlines()
    assert "set TMPDIR" in line


def test_the_collector_runs_once_a_command_has_started():
    script = "import atexit, gc; atexit.register(lambda: print(gc.isenabled())); " + POWERRT[-1]
    assert subprocess.check_output([sys.executable, "-c", script, "ports"], text=True).endswith("True\n")
