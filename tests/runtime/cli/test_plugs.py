"""A simulated plug that reports on change, from a recording or a history export to an alarm."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import takewhile

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from firmware_bridge.cli import new_app, run_app
from firmware_bridge.files import read_recording
from tests.firmware_bridge.ports.plugs.test_mqtt_transport import broker
from tests.runtime.broker import free_port
from tests.support import POWERRT, events, refusal, run

SPEED = 1000  # The plug's time passes this many times faster, and --rate is scaled to match.


def reports(seed, attacked=lambda second: False):
    """Yield (seconds, watts) for ever: a heartbeat each minute, and a burst of changes about as often."""
    random, watts, busy = np.random.default_rng(seed), 0.0, 0
    for second in range(10**9):
        busy = 6 if random.random() < 1 / 60 else max(busy - 1, 0)
        level = 9 + random.normal(0, 0.8) if attacked(second) else 4 + random.uniform(0.3, 1) if busy else 4
        if round(level, 1) != watts or second % 60 == 0:
            yield second, (watts := round(level, 1))


@contextmanager
def playing(port, messages, speed=SPEED):
    client, stop = Client(CallbackAPIVersion.VERSION2), threading.Event()
    client.connect("127.0.0.1", port)

    def play():
        start = time.monotonic()
        for second, watts in messages:
            if stop.wait(max(0, start + second / speed - time.monotonic())):
                return
            client.publish("zigbee2mqtt/tv", json.dumps({"linkquality": 80, "power": watts, "state": "ON"}))

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        client.disconnect()


def test_from_an_mqtt_topic_through_baseline_to_an_alarm(folder):
    port, attack = free_port(), threading.Event()
    source = ["--port", f"mqtt://127.0.0.1:{port}/zigbee2mqtt/tv", "--rate", str(SPEED), "--hold", "5"]
    with broker(folder, port), playing(port, reports(0, lambda _: attack.is_set())):
        path = run("powerrt", "record", *source, "--label", "normal", "--seconds", 7200 / SPEED).stdout.strip()
        recording = read_recording(folder / path)
        assert (len(recording.samples), recording.unit, recording.gaps) == (7200, "W", ())
        run("export", "--model", "baseline", "--data", "recordings", "--window", 120)
        with subprocess.Popen([*POWERRT, *source, "--json", "--count", "3000"], stdout=subprocess.PIPE) as guard:
            try:
                found = map(json.loads, guard.stdout)
                calm = [next(found) for _ in range(5)]
                attack.set()
                alarm = next(event for event in found if event["event"] == "alarm")
            finally:
                guard.kill()
    assert {event["event"] for event in calm} == {"window"}
    assert alarm["reason"] not in ("silent", "blind")


def history(path, seconds, messages):
    start = np.datetime64("2024-03-05T00:00:00")
    rows = [
        f"sensor.tv_power,{watts},{start + at}.000Z\n" for at, watts in takewhile(lambda r: r[0] < seconds, messages)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(["entity_id,state,last_changed\n", *rows, f"sensor.tv_voltage,231,{start}.000Z\n"]))


def test_from_a_history_export_through_baseline_to_an_alarm(folder):
    history(folder / "tv/normal/history.csv", 20_000, reports(1))
    history(folder / "later.csv", 4000, reports(2, lambda second: second > 3000))
    options = ["--where", "entity_id=sensor.tv_power", "--unit", "W", "--hold", 600]
    assert "--where entity_id=sensor.tv_power" in refusal("export", "--model", "baseline", "--data", "tv")
    run("export", "--model", "baseline", "--data", "tv", *options)
    assert "Taking the run" in run("export", "--model", "baseline").stderr  # The options are remembered.
    alarms = events(run("powerrt", "--replay", "later.csv", *options, "--json").stdout, "alarm")
    assert len(alarms) == 1 and 2880 <= alarms[0]["start"] < 3400


def test_running_out_of_memory_is_one_line(capsys, monkeypatch):
    app = new_app()
    app.command()(lambda: np.empty(1 << 50))
    monkeypatch.setattr("sys.argv", ["powerrt"])
    with pytest.raises(SystemExit, match="2"):
        run_app(app)
    assert capsys.readouterr().err.startswith("error: out of memory;")
