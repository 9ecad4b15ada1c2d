"""The pytest plugin. pytest loads it in every project, so it opens nothing until a test asks."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache

import pytest

from hostrt import backends
from hostrt.runtime import Device
from hostrt.runtime.debug.checked import STRICT, Mode, checked_mode

_BACKEND = os.environ.get("HOSTRT_BACKEND")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hostrt_strict: give the test a `device` in strict mode, which also finds races")


@pytest.fixture(scope="session", params=[_BACKEND] if _BACKEND else backends.installed())
def _hostrt_devices(request: pytest.FixtureRequest) -> Iterator[Callable[[Mode], Device]]:
    with ExitStack() as stack:
        yield cache(lambda mode: stack.enter_context(Device(request.param, checked=mode)))


@pytest.fixture
def device(_hostrt_devices: Callable[[Mode], Device], request: pytest.FixtureRequest) -> Iterator[Device]:
    """A hostrt Device in checked mode, once for each installed backend, or only for HOSTRT_BACKEND.

    It is strict for a test marked `hostrt_strict`, or with HOSTRT_CHECKED=strict. Operators on arrays run on it too.
    """
    device = _hostrt_devices(STRICT if request.node.get_closest_marker("hostrt_strict") else checked_mode(None) or True)
    with device.as_default():
        yield device
    device.wait()  # a fault that the test never read belongs to it, not to the next
