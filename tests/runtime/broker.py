"""A real Mosquitto on loopback, with a subscriber that hears everything."""

import getpass
import socket
import subprocess
import time

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion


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
