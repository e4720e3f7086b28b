"""MQTT against a real Mosquitto, and Prometheus against a real client, both on loopback."""

import getpass
import json
import socket
import subprocess
import time
from urllib.request import urlopen

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families

from runtime.events import Alarm, Clear, Gap, Verdict
from runtime.model import DEMO
from runtime.outputs.lines import write_text
from runtime.outputs.mqtt import publish_to
from runtime.outputs.prometheus import serve_metrics
from tests.support import POWERRT, needs

NAME = 'hall/#+ "plug"\n\x1b[2J'
VERDICT = Verdict(NAME, 0, "idle", {"idle": 1.0}, 50.0, True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Broker:
    """It keeps a subscriber's session over a restart, so that whatever is published afterwards is heard."""

    def __init__(self, folder):
        self.folder, self.port, self.heard = folder, free_port(), []
        self.settings = (
            f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\nper_listener_settings true\n"
        )
        self.settings += f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        self.client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        self.client.on_message = lambda _client, _data, message: self.heard.append(
            (message.topic, message.payload.decode())
        )
        self.client.on_connect = lambda client, *_: client.subscribe("#", qos=1)
        self.client.on_subscribe = lambda *_: self.heard.append(("subscribed", ""))
        self.client.reconnect_delay_set(1, 1)

    def start(self):
        (self.folder / "broker.conf").write_text(self.settings)
        self.process = subprocess.Popen(["mosquitto", "-c", self.folder / "broker.conf"], stderr=subprocess.DEVNULL)
        if not self.heard:
            self.client.connect_async("127.0.0.1", self.port)
            self.client.loop_start()
            self.hears("subscribed")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def hears(self, ending, count=1):
        def matching():
            return [payload for topic, payload in list(self.heard) if topic.endswith(ending)]

        until(lambda: len(matching()) >= count)
        return matching()


@pytest.fixture
def broker(tmp_path):
    yield (broker := Broker(tmp_path))
    broker.client.disconnect()
    broker.stop()


@needs("mosquitto")
def test_alarms_raised_during_an_outage_arrive_afterwards(broker):
    broker.start()
    with publish_to(f"mqtt://127.0.0.1:{broker.port}/home/power", [NAME]) as send:
        send(VERDICT)
        config = json.loads(broker.hears("/alarm/config")[0])
        assert broker.hears("/verdict")[0] == "idle" and broker.hears(config["availability_topic"])[0] == "online"
        assert config["state_topic"].count("/") == 3 and NAME in config["device"]["name"]
        broker.stop()
        for event in (Alarm(NAME, 1, "botnet", "why"), Clear(NAME, 2, "botnet"), Alarm(NAME, 3, "silent", "why")):
            send(event)
        broker.start()
        until(lambda: len(set(broker.hears("/event"))) == 3)
        arrived = [json.loads(each) for each in dict.fromkeys(broker.hears("/event"))]
        assert [(each["event"], each["start"], each["source"]) for each in arrived] == [
            ("alarm", 1, NAME),
            ("clear", 2, NAME),
            ("alarm", 3, NAME),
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
def test_tls_and_a_password_from_the_environment(broker, tmp_path, monkeypatch, capfd):
    key, certificate, passwords, port = tmp_path / "key", tmp_path / "certificate", tmp_path / "passwords", free_port()
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject],
        check=True,
    )
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "guard", "s3cret"], check=True)
    broker.settings += f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\npassword_file {passwords}\n"
    broker.start()
    with publish_to(f"mqtts://guard@127.0.0.1:{port}", []):
        until(lambda: "certificate is not trusted" in capfd.readouterr().err)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with publish_to(f"mqtts://guard@127.0.0.1:{port}", []):
        until(lambda: "refused" in capfd.readouterr().err)
    monkeypatch.setenv("POWERRT_MQTT_PASSWORD", "s3cret")
    with publish_to(f"mqtts://guard@127.0.0.1:{port}", []) as send:
        send(VERDICT)
        assert broker.hears("/verdict")[0] == "idle"


def test_metrics_are_served_on_loopback_with_names_as_text():
    port = free_port()
    with serve_metrics(str(port)) as send:
        for event in (VERDICT, VERDICT, Gap(NAME, 0, "lost", 7), Alarm(NAME, 0, "botnet", "why")):
            send(event)
        text = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))  # which a server on every address would answer
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {sample.name: sample.value for sample in samples if sample.labels.get("plug") == NAME}
    assert [values[f"powerrt_{name}"] for name in ("windows_total", "lost_samples_total", "alarm_active")] == [2, 7, 1]


def test_a_name_cannot_steer_the_terminal(capsys):
    write_text(VERDICT)
    assert capsys.readouterr().out.removesuffix("\n").isprintable()
