"""No password is shown, and no port is read twice."""

import socket

import pytest

from firmware_bridge.errors import UserError
from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.ports.mqtt_client import parse_address
from firmware_bridge.settings import Settings

PASSWORDS = ["hush", "hush@hush", "hush/hush", "1/hush", "hush#hush", "hush%hush", "hush?hush", "hush[hush", "://hush"]
SCHEMES = ["mqtt://", "MQTT://", "mqqt://", "mqtt:/", "mqtt//", "mqtt:", "", "socket://", "rfc2217://"]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("password", PASSWORDS)
def test_no_error_shows_a_password(scheme, password):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = f"{scheme}me:{password}@127.0.0.1:{closed.getsockname()[1]}/topic"
        with pytest.raises(UserError) as error:
            open_ports([port], Settings()).__enter__()
    assert "hush" not in str(error.value) and "127.0.0.1" in str(error.value)


@pytest.mark.parametrize(
    ("port", "name"),
    [
        ("mqtts://me:p@ss/#@broker:8883/a/switch:0", "mqtts://broker:8883/a/switch:0"),
        ("mqtt://me:hush.broker/topic", "mqtt://me:..."),
        ("mqtt://[::1]:1883/topic", None),
        ("/dev/serial/by-path/usb-0:1.2-soc@0", None),
        ("hwgrep://1915:c00a", None),
        ("COM3", None),
    ],
)
def test_public_name(port, name):
    assert public_name(port) == (name or port)


def test_a_password_may_hold_reserved_characters_but_the_host_is_never_guessed():
    assert parse_address("MQTT://me:a@b#c?%2F%@broker/t%40", "") == ("broker", 1883, "t@", False, "me", "a@b#c?/%")
    with pytest.raises(UserError, match="%40"):
        parse_address("mqtt://me:hush@broker/a@b/c", "")


def test_the_same_port_twice_is_refused(terminal, tmp_path):
    (link := tmp_path / "by-id").symlink_to(terminal.path)
    for ports in [terminal.path] * 2, [terminal.path, str(link)], ["mqtt://a:hush@127.0.0.1", "MQTT://b@127.0.0.1"]:
        with pytest.raises(UserError, match="given twice") as error:
            open_ports(ports, Settings()).__enter__()
        assert "hush" not in str(error.value)
