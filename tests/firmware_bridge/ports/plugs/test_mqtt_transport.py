"""MQTT plugs, through a real broker."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt import publish
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.settings import Settings
from tests.firmware_bridge.helpers import blocks, collect, dropouts, enough, repeating, samples, went_down
from tests.runtime.broker import free_port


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
    port = free_port()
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


@pytest.mark.parametrize(
    ("topic", "reading", "will", "offline"),
    [
        ("shellies/tv/relay/0/power", "7", "shellies/tv/online", "false"),
        ("tv/status/switch:0", '{"id":0,"apower":7}', "tv/online", "false"),
        ("tv/events/rpc", '{"params":{"ts":1.5,"switch:0":{"apower":7}}}', "tv/online", "false"),
        ("zigbee2mqtt/tv", '{"power":7,"state":"ON"}', "zigbee2mqtt/tv/availability", '{"state":"offline"}'),
        ("zigbee2mqtt/den/tv", '{"power":7}', "zigbee2mqtt/bridge/state", "offline"),
        ("tv/sensor/power/state", "7", "tv/status", "offline"),
        ("ha/sensor/tv_power/state", "7", "ha/sensor/tv_power/state", "unavailable"),
        ("tele/tv/SENSOR", '{"ENERGY":{"Power":7}}', "tele/tv/LWT", "Offline"),
    ],
)
def test_one_report_is_held_until_the_plugs_last_will(tmp_path, topic, reading, will, offline):
    port = free_port()
    settings = Settings(rate_hz=100, hold=99 if topic.endswith("SENSOR") else None)
    with broker(tmp_path, port), open_ports([f"mqtt://127.0.0.1:{port}/{topic}"], settings) as batches:
        plug = Client(CallbackAPIVersion.VERSION2)
        plug.will_set(will, offline)
        plug.connect("127.0.0.1", port)
        plug.publish(topic, reading)
        items = collect(batches, enough(5))
        plug.socket().close()
        items += collect(batches, went_down)
        assert (set(samples(items)), [gap.reason for gap in dropouts(items)]) == ({7}, ["the plug is unavailable"])
        publish.single(topic, reading.replace("7", "9"), hostname="127.0.0.1", port=port)
        assert set(samples(collect(batches, enough(1)))) == {9}
