"""Values that outlive their device."""

import gc

import numpy as np
import pytest

import hostrt
from hostrt.runtime.snapshot import Snapshot

pytestmark = pytest.mark.contract


def test_a_close_from_inside_a_call_rescues_the_values_afterwards(backend):
    device = hostrt.Device(backend)
    snapshot = Snapshot([device.tensor([1, 2], np.int32), device.zeros(3)])
    device.queue.guard.call(device.close)  # as a signal handler could
    assert [snapshot.array(part).tolist() for part in (0, 1)] == [[1, 2], [0, 0, 0]]
    with pytest.raises(ValueError, match="WRITEABLE"):
        snapshot.array(0).flags.writeable = True


def test_a_failed_rescue_does_not_stop_the_close(backend, monkeypatch):
    def lost(*_):
        raise hostrt.DeviceError("the device was lost")

    with hostrt.Device(backend) as device:
        snapshot = Snapshot([device.zeros(3)])
        monkeypatch.setattr(device.queue.guard.backend, "download", lost)
    with pytest.raises(hostrt.DeviceError, match="closed"):
        snapshot.array(0)


def test_a_device_keeps_no_snapshot_alive(backend):
    with hostrt.Device(backend) as device:
        snapshot = Snapshot([device.zeros(3)])
        assert list(device.queue.guard.dependents) == [snapshot]
        del snapshot
        gc.collect()
        assert not device.queue.guard.dependents
