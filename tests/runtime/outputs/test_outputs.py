"""MQTT against a real Mosquitto, and Prometheus against a real client, both on loopback."""

import json
import os
import socket
import subprocess
import threading
from collections import Counter
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from firmware_bridge.simulation.devices import simulate
from firmware_bridge.stream import Block, Gap
from runtime import load
from runtime.model import DEMO
from runtime.outputs.background import BackgroundStream, background_streams
from runtime.outputs.lines import LineWriter
from runtime.outputs.mqtt import publish_to
from runtime.outputs.prometheus import serve_metrics
from runtime.watch import Watch
from tests.runtime.broker import free_port, until
from tests.support import POWERRT, needs

NAME = 'hall/#+ "plug"\n\x1b[2J'
IDLE, FLOOD = (Block(NAME, simulate("router", state, 6, 1).samples, 5000, "W", True) for state in ("idle", "flood"))


@pytest.fixture
def watch():
    return Watch(load(DEMO))


def play(watch, send, *items):
    for event in watch.feed(list(items)):
        send(event)


@needs("mosquitto")
def test_alarms_raised_during_an_outage_arrive_afterwards(broker, watch):
    broker.start()
    with publish_to(watch, f"mqtt://127.0.0.1:{broker.port}/home/power") as send:
        play(watch, send, IDLE)
        config = json.loads(broker.hears("/alarm/config")[0])
        assert broker.hears("/verdict")[0] == "idle" and broker.hears(config["availability_topic"])[0] == "online"
        assert config["state_topic"].count("/") == 3 and NAME in config["device"]["name"]
        broker.stop()
        play(watch, send, FLOOD, IDLE, IDLE, Gap(NAME, "unplugged", down=True))
        broker.start()
        until(lambda: len(set(broker.hears("/event"))) == 3)
        arrived = [json.loads(each) for each in dict.fromkeys(broker.hears("/event"))]
        assert [(each["event"], each["reason"], each["source"]) for each in arrived] == [
            ("alarm", "botnet", NAME),
            ("clear", "botnet", NAME),
            ("alarm", "silent", NAME),
        ]
        until(lambda: broker.hears(config["state_topic"])[-1] == "ON")
    until(lambda: broker.hears("/status")[-1] == "offline")


@needs("mosquitto")
def test_the_last_will_tells_of_a_killed_process(broker):
    broker.start()
    with subprocess.Popen(
        [*POWERRT, "--demo", "--model", DEMO, "--mqtt", f"mqtt://127.0.0.1:{broker.port}"], stdout=subprocess.DEVNULL
    ) as process:
        broker.hears("/verdict")
        process.kill()
    assert broker.hears("/status", 2) == ["online", "offline"]


@needs("mosquitto", "mosquitto_passwd", "openssl")
def test_tls_and_a_password_from_the_environment(broker, watch, tmp_path, monkeypatch, capfd):
    key, certificate, passwords, port = tmp_path / "key", tmp_path / "certificate", tmp_path / "passwords", free_port()
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject],
        check=True,
    )
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "guard", "s3cret"], check=True)
    broker.settings += f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\npassword_file {passwords}\n"
    broker.start()
    with publish_to(watch, f"mqtts://guard@127.0.0.1:{port}"):
        until(lambda: "certificate is not trusted" in capfd.readouterr().err)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with publish_to(watch, f"mqtts://guard@127.0.0.1:{port}"):
        until(lambda: "refused" in capfd.readouterr().err)
    monkeypatch.setenv("POWERRT_MQTT_PASSWORD", "s3cret")
    with publish_to(watch, f"mqtts://guard@127.0.0.1:{port}") as send:
        play(watch, send, IDLE)
        assert broker.hears("/verdict")[0] == "idle"


def test_metrics_are_served_on_loopback_with_names_as_text(watch):
    port = free_port()
    with serve_metrics(watch, str(port)) as send:
        play(watch, send, Gap(NAME, "lost", 7), FLOOD)
        text = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))  # which a server on every address would answer
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = Counter()
    for sample in samples:
        values[sample.name] += sample.value if sample.labels.get("plug") == NAME else 0
    assert [values[f"powerrt_{name}"] for name in ("windows_total", "lost_samples_total", "alarm_active")] == [4, 7, 1]


def test_a_name_cannot_steer_the_terminal(watch, capfd):
    with background_streams(threading.Event()) as stdout:
        play(watch, LineWriter(stdout, json=False), IDLE)
    assert [line.isprintable() for line in capfd.readouterr().out.split("\n")] == [True] * 5


def test_a_reader_that_falls_far_behind_misses_verdicts_but_no_alarm(watch, monkeypatch):
    monkeypatch.setattr("runtime.outputs.lines.BEHIND_BYTES", 1000)
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as reader, os.fdopen(write_end, "w") as pipe:
        stdout = BackgroundStream(pipe)
        stdout.write("\n" * 200_000)
        play(watch, writer := LineWriter(stdout, json=True), IDLE, FLOOD)
        lines = (json.loads(line)["event"] for line in reader if line.strip())
        assert [next(lines), next(lines)] == ["notice", "alarm"]
        stdout.wait(threading.Event())
        play(watch, writer, FLOOD)
        assert next(lines) == "window"
