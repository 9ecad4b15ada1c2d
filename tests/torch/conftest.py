import pytest

import hostrt


@pytest.fixture(scope="session")
def direct_device():
    with hostrt.Device("vulkan") as device:
        yield device


@pytest.fixture
def one_dev(direct_device):
    """For tests of PyTorch's side alone, which no backend can change."""
    with direct_device.as_default():
        yield direct_device
