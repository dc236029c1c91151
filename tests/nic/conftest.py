import pytest

from rig import network


@pytest.fixture(scope="session", autouse=True)
def isolated():
    network.isolate()
