"""An array in device memory."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hostrt.errors import ArgumentError
from hostrt.runtime.spec import CONTIGUOUS, Shaped, TensorSpec, as_array, as_dtype, empty_array, make_spec, stored_bytes
from hostrt.runtime.storage import Storage


class Tensor(Shaped):
    """Made by `Device.tensor`, `empty` and `zeros`. Its memory is reused once nothing refers to it."""

    __slots__ = ("__weakref__", "device", "storage")

    def __init__(self, device: Any, storage: Storage, spec: TensorSpec) -> None:
        self.device, self.storage, self.spec = device, storage, spec

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values, once the work that writes them is done."""
        array = empty_array(self.spec)
        self.device.queue.download(self.storage, stored_bytes(array, self.spec))
        return array

    def copy_from(self, data: Any) -> None:
        """Overwrite the tensor with host data of its shape and dtype, in order with other work."""
        self.device.queue.announce("copy_from")
        array = as_array(data, "copy_from: data")
        if array.shape != self.shape or as_dtype(array.dtype) != self.dtype:
            raise ArgumentError(
                f"copy_from: data must be {self.dtype} of shape {self.shape}, got {array.dtype} of shape {array.shape}"
            )
        self.device.queue.upload(self.storage, stored_bytes(array, self.spec))

    def view(self, shape: Any, dtype: DTypeLike | None = None, *, layout: str = CONTIGUOUS) -> "Tensor":
        """The same bytes, in their stored order, under another shape, dtype or layout."""
        spec = make_spec(shape, self.dtype if dtype is None else dtype, layout)
        if spec.nbytes != self.nbytes:
            raise ArgumentError(
                f"view: {spec.dtype} of shape {spec.shape} is {spec.nbytes} bytes, but the tensor has {self.nbytes}"
            )
        return Tensor(self.device, self.storage, spec)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("a Tensor is on the device, so reading it as an array needs a copy")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor cannot be pickled or copied: use tensor.numpy()")

    def __repr__(self) -> str:
        layout = "" if self.layout == CONTIGUOUS else f" {self.layout}"
        return f"<Tensor {self.dtype}{list(self.shape)}{layout} on {self.device.name}>"
