"""Listing ports, and finding a USB port under a new name."""

from serial.tools.list_ports_common import ListPortInfo

from firmware_bridge.ports.discovery import find_again, list_ports


def test_a_renamed_usb_port_is_found_by_its_identity():
    def port(device, serial_number, location):
        info = ListPortInfo(device, skip_link_detection=True)
        info.vid, info.pid, info.serial_number, info.location = 0x1915, 0xC00A, serial_number, location
        return info

    attached = [port("ACM0", "OTHER1", "1-1:1.1"), port("ACM1", "E75A12", "1-3:1.3"), port("ACM2", "E75A12", "1-3:1.1")]
    assert find_again(port("ACM0", "E75A12", "1-1:1.1"), attached) == "ACM2"
    assert find_again(port("USB0", None, "1-2"), [port("USB0", None, "1-4"), port("USB1", None, "1-2")]) == "USB1"
    assert find_again(port("USB0", None, "1-2"), [port("USB0", None, "1-4")]) is None
    assert all(row.device for row in list_ports())


def test_a_monitor_with_a_known_usb_id_is_named(monkeypatch):
    attached = [ListPortInfo(device, skip_link_detection=True) for device in ("ACM0", "ACM1", "S0")]
    for info in attached[:2]:
        info.vid, info.pid, info.serial_number = 0x1915, 0xC00A, "E75A12"
    monkeypatch.setattr("firmware_bridge.ports.discovery.comports", lambda: attached)
    assert list_ports() == [
        ("ACM0", "1915:c00a", "Nordic PPK2"),
        ("ACM1", "1915:c00a", "Nordic PPK2's shell, which gives no samples"),
        ("S0", "", ""),
    ]
