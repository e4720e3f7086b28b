import pytest

from firmware_bridge.files import read_recording


@pytest.fixture
def read(tmp_path):
    def read(content, name="trace.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording(tmp_path / name, **options)

    return read
