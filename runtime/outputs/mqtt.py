"""MQTT, with Home Assistant's discovery and a last will. The client's own thread does all the waiting."""

import re
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessageInfo

from firmware_bridge.errors import UserError
from firmware_bridge.ports.mqtt_client import KEEPALIVE_SECONDS, PASSWORD_VARIABLE, new_client, parse_address
from runtime.events import Alarm, Clear, Event, Verdict
from runtime.outputs import Send

MAX_QUEUED = 10_000  # alarms and clears that wait out an outage
FAREWELL_SECONDS = 3


@contextmanager
def publish_to(url: str, ports: list[str]) -> Iterator[Send]:
    publisher = _Publisher(url, ports)
    try:
        yield publisher.send
    finally:
        publisher.close()


def topic_level(name: str) -> str:
    """Any text as one plain level of a topic. The checksum keeps names apart that read alike."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[-40:]}-{zlib.crc32(name.encode()):08x}"


class _Publisher:
    def __init__(self, url: str, ports: list[str]) -> None:
        address = parse_address(url, "--mqtt")
        if address.password:
            raise UserError(f"other users can read a command line; move the password of --mqtt to {PASSWORD_VARIABLE}")
        self._prefix = address.topic.strip("/") or "powerrt"
        self._host = socket.gethostname()
        self._status = f"{self._prefix}/{topic_level(' '.join([self._host, *ports]))}/status"
        self._retained: dict[str, bytes] = {}  # sent again on each connection, as a restarted broker may have none
        self._topics: dict[str, str] = {}
        self._alarms: dict[str, int] = {}
        self._last_event: MQTTMessageInfo | None = None
        self._complaint = ""

        self._client = client = new_client(address, reconnect=True)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._complain(
            "the broker cannot be reached, or its certificate is not trusted"
        )
        client.max_queued_messages_set(MAX_QUEUED)
        client.reconnect_delay_set(1, 8)
        client.will_set(self._status, "offline", qos=1, retain=True)
        client.connect_async(address.host, address.port, KEEPALIVE_SECONDS)
        client.loop_start()

    def send(self, event: Event) -> None:
        if not isinstance(event, Verdict | Alarm | Clear):
            return
        topic = self._topics.get(event.source) or self._announce(event.source)
        if isinstance(event, Verdict):
            self._retain(f"{topic}/verdict", event.label.encode())
            return
        self._alarms[topic] += 1 if isinstance(event, Alarm) else -1
        self._retain(f"{topic}/alarm", b"ON" if self._alarms[topic] else b"OFF")
        stamped = msgspec.to_builtins(event) | {"time": time.time()}  # it may arrive long after
        self._last_event = self._client.publish(f"{topic}/event", msgspec.json.encode(stamped), qos=1)

    def close(self) -> None:
        deadline = time.monotonic() + FAREWELL_SECONDS
        while self._last_event and not self._client.is_connected() and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(RuntimeError, ValueError):  # not connected, or the queue is full
            # Messages go in order, so once this one is acknowledged the others have been too.
            farewell = self._client.publish(self._status, "offline", qos=1, retain=True)
            farewell.wait_for_publish(FAREWELL_SECONDS)
        if self._last_event and not self._client.is_connected():
            print("MQTT: the broker is still away; alarms since it left were not delivered", file=sys.stderr)
        self._client.disconnect()
        self._client.loop_stop()

    def _announce(self, source: str) -> str:
        plug = topic_level(f"{self._host} {source}")
        topic = self._topics[source] = f"{self._prefix}/{plug}"
        self._alarms[topic] = 0
        device = {"identifiers": [f"powerrt-{plug}"], "name": f"powerrt {source}"}
        for kind, name, extra in ("binary_sensor", "alarm", {"device_class": "problem"}), ("sensor", "verdict", {}):
            entity = {"name": name, "unique_id": f"powerrt-{plug}-{name}", "state_topic": f"{topic}/{name}"}
            config = entity | extra | {"availability_topic": self._status, "device": device}
            self._retain(f"homeassistant/{kind}/{plug}/{name}/config", msgspec.json.encode(config))
        self._retain(f"{topic}/alarm", b"OFF")
        return topic

    def _retain(self, topic: str, payload: bytes) -> None:
        if self._retained.get(topic) != payload:
            self._retained[topic] = payload
            self._client.publish(topic, payload, retain=True)

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._complain(f"the broker refused us ({reason}); check the user name and {PASSWORD_VARIABLE}")
            return
        self._complaint = ""
        client.publish(self._status, "online", retain=True)
        for topic in list(self._retained):
            client.publish(topic, self._retained[topic], retain=True)

    def _complain(self, cause: str) -> None:
        if cause != self._complaint:
            self._complaint = cause
            print(f"MQTT: {cause}; alarms will wait for it", file=sys.stderr)
