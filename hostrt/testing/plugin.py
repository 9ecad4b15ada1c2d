"""The pytest plugin. pytest loads it in every project, so it opens nothing until a test asks."""

import os
from collections.abc import Iterator

import pytest

from hostrt import backends
from hostrt.runtime import Device


def _backend_names() -> list[str]:
    chosen = os.environ.get("HOSTRT_BACKEND")
    return [chosen] if chosen else backends.installed()


@pytest.fixture(scope="session", params=_backend_names())
def _hostrt_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    with Device(request.param, checked=True) as opened:
        yield opened


@pytest.fixture
def device(_hostrt_device: Device) -> Iterator[Device]:
    """A hostrt Device in checked mode, once for each installed backend, or only for HOSTRT_BACKEND.

    Operators that are given NumPy arrays run on it too.
    """
    with _hostrt_device.as_default():
        yield _hostrt_device
    _hostrt_device.wait()  # a fault that the test never read belongs to it, not to the next
