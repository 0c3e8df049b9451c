import latchd
import pytest
from servers import Processes


@pytest.fixture
def processes():
    with Processes() as processes:
        yield processes


@pytest.fixture
def node(processes):
    return processes.node()


@pytest.fixture
def locks(node):
    return latchd.Client(node.url)
