import pytest

from tests.firmware_bridge.helpers import Terminal


@pytest.fixture
def terminals():
    made = []
    yield lambda: made.append(Terminal()) or made[-1]
    for terminal in made:
        terminal.close()


@pytest.fixture
def terminal(terminals):
    return terminals()
