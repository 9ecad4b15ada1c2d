import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hostrt import backends
from hostrt.compiler import SHADER_DIRECTORY, build
from hostrt.registry.catalog import BUILTIN_DIRECTORY
from hostrt.testing.suite import CheckDevice

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="hostrt-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["HOSTRT_CACHE"] = cache.name
    # Subprocesses must import this checkout.
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
    build(SHADER_DIRECTORY, BUILTIN_DIRECTORY)


@pytest.fixture(scope="session", params=backends.NAMES)
def backend(request):
    """Each backend's name. One that is missing fails its tests."""
    return request.param


@pytest.fixture(scope="session")
def shared_device(backend):
    with CheckDevice(backend) as device:
        yield device


@pytest.fixture
def replanned(dev):
    """For a test that changes a threshold: `dev` forgets its plans before and after."""
    dev.info = dev.info
    yield
    dev.info = dev.info


@pytest.fixture
def dev(shared_device):
    """A device on each backend, whose `empty` tensors are dirty. Operators on arrays use it too."""
    shared_device.reached.clear()
    with shared_device.as_default():
        yield shared_device
    if shared_device.checked:  # with HOSTRT_CHECKED=1, a fault that the test never read still fails it
        shared_device.wait()
