import pytest

from applications import QUEUES


@pytest.fixture
def queues(own, tmp_path):
    """All four queues. They mostly wait, so they share one server and run side by side."""
    return [own(kind(tmp_path)) for kind in QUEUES]
