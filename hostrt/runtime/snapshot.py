"""Values that stay on a device until they are asked for, and that outlive it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import Backend
from hostrt.errors import DeviceError
from hostrt.runtime.device import Device
from hostrt.runtime.host_arrays import empty_array, stored_bytes
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.runtime.tensor import Tensor


class Snapshot:
    """Arrays, or Tensors of one Device, that nothing writes again. Each is copied when it is first needed elsewhere.

    A Device that is being closed first copies those that only it has to the host.
    """

    def __init__(self, parts: Sequence[Tensor] | Sequence[NDArray[Any]]) -> None:
        self._originals = {part: each for part, each in enumerate(parts) if isinstance(each, Tensor)}
        self._arrays = {part: each for part, each in enumerate(parts) if isinstance(each, np.ndarray)}
        self._uploads: dict[int, Tensor] = {}
        if self._originals:
            guard = self._originals[0].device.queue.guard
            guard.call(partial(guard.dependents.add, self))

    def array(self, part: int) -> NDArray[Any]:
        """One part on the host, read-only."""
        if part not in self._arrays:
            tensor = self._originals[part]
            try:
                self._arrays[part] = tensor.numpy()
            except DeviceError:
                if tensor.device.queue.guard.refusal:
                    tensor.device.close()  # which another thread may have begun, and not finished
                if part not in self._arrays:
                    raise
        self._arrays[part].flags.writeable = False
        return self._arrays[part].view()

    def tensor(self, part: int, device: Device) -> Tensor:
        """One part on a device. Only the latest upload of each is kept."""
        for tensors in (self._originals, self._uploads):
            if (tensor := tensors.get(part)) is not None and tensor.device is device:
                return tensor
        self._uploads[part] = tensor = device.tensor(self.array(part), layout=CONTIGUOUS)
        return tensor

    def rescue(self, backend: Backend) -> None:
        for part, tensor in self._originals.items():
            if part not in self._arrays:
                array = empty_array(tensor.spec)
                backend.download(tensor.storage.buffer, stored_bytes(array, tensor.spec))
                self._arrays[part] = array
