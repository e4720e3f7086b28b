"""MQTT plugs, through a real broker."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt import publish

from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import blocks, collect, dropouts, repeating, samples


@contextmanager
def broker(folder, port):
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("needs mosquitto")
    with subprocess.Popen([program, "-c", folder / "mosquitto.conf"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("running" in line for line in process.stderr)
            yield
        finally:
            process.kill()


def test_mqtt_plugs_through_a_restart_of_the_broker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    messages = {
        "tele/plug/SENSOR": '{"ENERGY":{"Power":7.5,"ApparentPower":9}}',
        "shellies/plug/relay/0/power": "7.5",
        "plus/status/switch:0": '{\n"id":0,\n"apower":7.5}',
    }
    urls = [f"mqtt://me:secret@#secret@127.0.0.1:{port}/{topic}" for topic in messages]

    def read_all(batches):
        with repeating(lambda: publish.multiple(list(messages.items()), "127.0.0.1", port), 10):
            return collect(batches, lambda items: len({block.source for block in blocks(items)}) == 3)

    with ExitStack() as stack:
        with broker(tmp_path, port):
            publish.single("tele/plug/SENSOR", '{"ENERGY":{"Power":99}}', retain=True, hostname="127.0.0.1", port=port)
            batches = stack.enter_context(open_ports(urls, Settings(rate_hz=1)))
            items = read_all(batches)
        items += collect(batches, lambda items: sum(gap.down for gap in dropouts(items)) == 3)
        with broker(tmp_path, port):
            items += read_all(batches)
    assert set(samples(items)) == {7.5} and {block.unit for block in blocks(items)} == {"W"}
    assert {item.source for item in items} == set(map(public_name, urls)) and "secret" not in repr(items)
