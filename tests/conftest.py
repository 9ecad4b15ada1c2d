import gc
import os
import tempfile
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from hostrt import backends
from hostrt.compiler import SHADER_DIRECTORY, SourceTree, build
from hostrt.registry.catalog import BUILTIN_DIRECTORY
from hostrt.testing.suite import CheckDevice
from tests.compilers import share_workers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--backend", choices=backends.NAMES, default="vulkan", help="for the tests outside the contract")


def pytest_generate_tests(metafunc):
    """The backends differ only in how they open a device and get memory, so only the contract runs on each."""
    test = metafunc.definition
    if "backend" in metafunc.fixturenames and not any(
        "backend" in mark.args[0] for mark in test.iter_markers("parametrize")
    ):
        is_contract = test.get_closest_marker("contract") or test.path.parent.name == "backends"
        names = backends.NAMES if is_contract else [metafunc.config.getoption("backend")]
        metafunc.parametrize("backend", names, indirect=True, scope="session")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="hostrt-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["HOSTRT_CACHE"] = folder.name
    # Subprocesses must import this checkout.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(config.rootpath), os.environ.get("PYTHONPATH")]))
    build(SourceTree(SHADER_DIRECTORY), BUILTIN_DIRECTORY)
    share_workers(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """PyTorch and the like leave a million lasting objects, which each collection of garbage would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keep each file's tests together, so that one worker compiles its kernels for both backends."""

    def place(item):
        return item.path, item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""

    items.sort(key=place)


@pytest.fixture(scope="session")
def backend(request):
    """A backend's name. One that is missing fails its tests."""
    return request.param


@pytest.fixture(scope="session")
def shared_devices():
    """Gives a backend's device. It stays open, with its pipelines, while the other backend's tests run."""
    with ExitStack() as stack:
        yield cache(lambda backend: stack.enter_context(CheckDevice(backend)))


@pytest.fixture(scope="session")
def shared_device(shared_devices, backend):
    return shared_devices(backend)


@pytest.fixture
def replanned(dev):
    """For a test that changes a threshold: `dev` forgets its plans before and after."""
    dev.info = dev.info
    yield
    dev.info = dev.info


@pytest.fixture
def dev(shared_device):
    """A device whose `empty` tensors are dirty. Operators on arrays use it too."""
    shared_device.reached.clear()
    with shared_device.as_default():
        yield shared_device
    if shared_device.checked:  # with HOSTRT_CHECKED=1, a fault that the test never read still fails it
        shared_device.wait()
