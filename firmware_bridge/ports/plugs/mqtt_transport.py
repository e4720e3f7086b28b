"""Reads an MQTT topic, for mains plugs that are not safe to wire to a computer."""

import threading
import time
from collections import deque
from typing import Any

from paho.mqtt.client import Client, MQTTMessage

from firmware_bridge import UserError
from firmware_bridge.parsing import topics
from firmware_bridge.parsing.key_values import SHELLY_POWER
from firmware_bridge.ports.mqtt_client import KEEPALIVE_SECONDS, new_client, parse_address
from firmware_bridge.ports.serial_transport import Transport
from firmware_bridge.protocols.line_splitter import MAX_LINE

CONNECT_SECONDS = 5
MAX_MESSAGES = 10_000


class MqttTransport(Transport):
    """This transport subscribes to one topic and delivers each message as a line. It never publishes.

    It also follows the plug's last will, and delivers the line "unavailable" when that says offline.
    """

    first_sample_timeout = 35.0  # Tasmota reports at most once every 10 s.
    opens_midstream = False

    def __init__(self, url: str, name: str) -> None:
        address = parse_address(url, name)
        if not address.topic:
            raise UserError(f"{name} names no topic; write mqtt://HOST/tele/PLUG/SENSOR")
        self._topic = address.topic
        self.on_change = topics.reports_on_change(address.topic)
        self._lines: deque[tuple[float, bytes]] = deque()
        self._answered = threading.Event()
        self._failure: str | None = None
        self._client = client = new_client(address, reconnect=False)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = lambda *_: self._fail("the broker closed the connection")
        try:
            client.connect(address.host, address.port, KEEPALIVE_SECONDS)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot reach the broker of {name} ({error}); check its host and port") from None
        client.loop_start()
        if not self._answered.wait(CONNECT_SECONDS) or self._failure:
            cause = self._failure or "no answer"
            self.close()
            raise UserError(f"cannot subscribe to {name} ({cause}); check the port, the user name and the password")

    def read(self) -> bytes:
        return b"".join(line for _, line in self.read_timed(0))

    def read_timed(self, now: float) -> list[tuple[float, bytes]]:
        if self._failure and not self._lines:
            raise ConnectionError(self._failure)
        return [self._lines.popleft() for _ in range(len(self._lines))]

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._fail(str(reason))
        else:
            client.subscribe([(topic, 0) for topic in (self._topic, *topics.availability_topics(self._topic))])

    def _on_subscribe(self, _client: Client, _data: Any, _id: int, reasons: Any, _properties: Any) -> None:
        if reasons[0].is_failure:  # A login may be allowed the readings only, and that is enough.
            self._fail(str(reasons[0]))
        self._answered.set()

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        """Queue a message as one line. A first-generation Shelly sends a bare number, whose topic says what it is."""
        line = b" ".join(message.payload[: 4 * MAX_LINE].split()).strip(b'"')
        is_reading = message.topic == self._topic and not message.retain  # The age of a retained reading is unknown.
        if len(self._lines) >= MAX_MESSAGES:
            self._fail("messages arrive faster than they are read")
        elif topics.OFFLINE.fullmatch(line.decode(errors="replace")):
            self._lines.append((time.monotonic(), f"{topics.UNAVAILABLE}\n".encode()))
        elif is_reading:
            line = b"power: %s W" % line if SHELLY_POWER.fullmatch(self._topic) else line
            self._lines.append((time.monotonic(), line + b"\n"))

    def _fail(self, cause: str) -> None:
        self._failure = self._failure or cause
        self._answered.set()
