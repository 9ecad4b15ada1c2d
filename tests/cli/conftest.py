from contextlib import nullcontext

import pytest

import hostrt


@pytest.fixture
def one_device(monkeypatch):
    """Each `hostrt vq` command takes the default device, whose pipelines are compiled, in place of a new one."""
    monkeypatch.setattr("hostrt.cli.vq_shared.Device", lambda *_: nullcontext(hostrt.default_device()))
