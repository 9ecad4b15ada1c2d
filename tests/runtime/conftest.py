"""Unlike `dev`, these devices do not poison new tensors, since that upload would hide a missing barrier."""

import pytest

from hostrt.backends.vulkan import transfers
from tests.runtime.support import open_device

SMALL_RING_BYTES = 2**14


@pytest.fixture(scope="session")
def plain(backend):
    with open_device(backend) as device:
        yield device


@pytest.fixture
def fresh(backend):
    with open_device(backend) as device:
        yield device


@pytest.fixture
def vulkan():
    with open_device("vulkan") as device:
        yield device


@pytest.fixture(params=["kompute", "vulkan", "staged"])
def each_path(request, monkeypatch):
    """A new device for each way that data can reach one. The ring is small, so that tests go round it."""
    monkeypatch.setattr(transfers, "RING_BYTES", SMALL_RING_BYTES)
    with open_device(request.param.replace("staged", "vulkan"), staged=request.param == "staged") as device:
        yield device
