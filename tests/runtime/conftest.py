import pytest

from tests.runtime.broker import Broker


@pytest.fixture
def broker(tmp_path):
    yield (broker := Broker(tmp_path))
    broker.client.disconnect()
    broker.stop()
