"""An array in device memory."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hostrt.errors import ArgumentError
from hostrt.runtime.spec import CONTIGUOUS, TensorSpec, as_array, as_dtype, empty_array, make_spec, stored_order

if TYPE_CHECKING:
    from hostrt.runtime.device import Device


class Tensor:
    """Made by `Device.tensor`, `empty` and `zeros`. Its memory is reused once nothing refers to it."""

    __slots__ = ("__weakref__", "_base", "_buffer", "_spec", "device")

    def __init__(self, device: "Device", buffer: Any, spec: TensorSpec, base: "Tensor | None" = None) -> None:
        self.device, self._buffer, self._spec, self._base = device, buffer, spec, base

    def __del__(self) -> None:
        if getattr(self, "_base", self) is None:
            guard = self.device._guard
            guard.garbage.append((guard.backend.release, self._buffer))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._spec.dtype

    @property
    def layout(self) -> str:
        """ "contiguous", or "channels_last" if axis 1 is stored innermost. The shape stays logical."""
        return self._spec.layout

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def nbytes(self) -> int:
        return self._spec.nbytes

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values, once the work that writes them is done."""
        array = empty_array(self._spec)
        self.device._download(self._buffer, _bytes_of(stored_order(array, self.layout)))
        return array

    def copy_from(self, data: Any) -> None:
        """Overwrite the tensor with host data of its shape and dtype, in order with other work."""
        self.device._refuse_in_capture("copy_from")
        array = as_array(data, "copy_from: data")
        if array.shape != self.shape or as_dtype(array.dtype) != self.dtype:
            raise ArgumentError(
                f"copy_from: data must be {self.dtype} of shape {self.shape}, got {array.dtype} of shape {array.shape}"
            )
        self._fill(array)

    def view(self, shape: Any, dtype: DTypeLike | None = None, *, layout: str = CONTIGUOUS) -> "Tensor":
        """The same bytes, in their stored order, under another shape, dtype or layout."""
        spec = make_spec(shape, self.dtype if dtype is None else dtype, layout)
        if spec.nbytes != self.nbytes:
            raise ArgumentError(
                f"view: {spec.dtype} of shape {spec.shape} is {spec.nbytes} bytes, but the tensor has {self.nbytes}"
            )
        return Tensor(self.device, self._buffer, spec, self)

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
        # A copy would share the buffer, and release it a second time.
        raise TypeError("a Tensor cannot be pickled or copied: use tensor.numpy()")

    def __repr__(self) -> str:
        layout = "" if self.layout == CONTIGUOUS else f" {self.layout}"
        return f"<Tensor {self.dtype}{list(self.shape)}{layout} on {self.device.name}>"

    def _fill(self, array: NDArray[Any]) -> None:
        stored = np.ascontiguousarray(stored_order(array, self.layout), self.dtype)
        self.device._upload(self._buffer, _bytes_of(stored))


def _bytes_of(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)
