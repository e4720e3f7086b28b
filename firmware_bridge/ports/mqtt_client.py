"""MQTT addresses and clients, for reading a plug and for publishing events alike."""

import os
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from firmware_bridge import UserError

PASSWORD_VARIABLE = "POWERRT_MQTT_PASSWORD"
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_SECONDS = 15


class Address(NamedTuple):
    """An address holds the parts of mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT][/TOPIC]."""

    host: str
    port: int
    topic: str
    tls: bool
    user: str
    password: str


def parse_address(url: str, name: str) -> Address:
    """Parse `url`. An error calls it `name`, because the address itself may hold a password."""
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    if "/" in login:  # It is unclear which part is the host, and a guess could send the password to another.
        raise UserError(f"{name} is not a valid address; write / in a password as %2F, and @ in a topic as %40")
    try:
        parts = urlsplit(f"{scheme}://{place}", allow_fragments=False)
        port = parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
    except ValueError:
        parts = urlsplit("")
    topic, user, password = map(unquote, (parts.path[1:], *login.partition(":")[::2]))
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname or {"+", "#"} & set(topic):
        raise UserError(f"{name} is not a valid address; write mqtt[s]://HOST[:PORT]/TOPIC, with no wildcards")
    return Address(parts.hostname, port, topic, parts.scheme == "mqtts", user, password)


def new_client(address: Address, reconnect: bool) -> Client:
    """Return a client that has the address's login and TLS settings, and is not yet connected."""
    client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=reconnect)
    if address.user:
        client.username_pw_set(address.user, address.password or os.environ.get(PASSWORD_VARIABLE))
    if address.tls:
        client.tls_set()
    return client
