"""An array in device memory."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from hostrt.backends.protocol import made
from hostrt.errors import ArgumentError
from hostrt.runtime.cuda_views import cuda_view
from hostrt.runtime.dlpack import CPU, CUDA, capsule_of, is_cuda_tensor
from hostrt.runtime.queue import READING
from hostrt.runtime.spec import (
    CONTIGUOUS,
    Readable,
    TensorSpec,
    as_array,
    as_dtype,
    empty_array,
    make_spec,
    stored_bytes,
)
from hostrt.runtime.views import copy_plan, part


class Tensor(Readable):
    """Made by `Device.tensor`, `empty` and `zeros`. Its memory is reused once nothing refers to it."""

    __slots__ = ("__weakref__", "device", "offset", "storage")

    def __init__(self, device: Any, storage: Any, spec: TensorSpec, offset: int | None = None) -> None:
        """`offset` is the byte at which a view starts. It is None if the tensor is all of its storage.

        The storage of an operator's stand-in is a part of a plan.
        """
        self.device, self.storage, self.spec = device, storage, spec
        self.offset = offset

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values, once the work that writes them is done."""
        array, whole = empty_array(self.spec), self
        if self.offset:
            self.device.queue.announce(READING)
            whole = self._new(self.spec)
            whole.copy_from(self)
        self.device.queue.download(whole.storage, stored_bytes(array, self.spec))
        return array

    def item(self) -> Any:
        """The value of a tensor that has one element."""
        if self.size != 1:
            raise ArgumentError(f"item: the tensor must have one element, got shape {self.shape}")
        return self.numpy().item()

    def copy_from(self, data: Any) -> None:
        """Overwrite the tensor with data of its shape and dtype, in order with other work.

        A Tensor of the same Device and layout is copied on the device. Anything else crosses the host.
        """
        if is_cuda_tensor(data):
            self.device.queue.announce("copy_from of a CUDA tensor")
            data = self.device.tensor(data, layout=self.layout)
        is_on_device = isinstance(data, Tensor) and data.device is self.device and data.layout == self.layout
        if not is_on_device:
            self.device.queue.announce("copy_from" + " of another layout or Device" * isinstance(data, Tensor))
            data = as_array(data, "copy_from: data")
        if data.shape != self.shape or as_dtype(data.dtype) != self.dtype:
            raise ArgumentError(
                f"copy_from: data must be {self.dtype} of shape {self.shape}, got {data.dtype} of shape {data.shape}"
            )
        if is_on_device:
            self.device.queue.run(copy_plan(self.device.plans, data, self), [data.storage, self.storage])
        elif self.offset is None:
            self.device.queue.upload(self.storage, stored_bytes(data, self.spec))
        else:
            self.copy_from(self.device.tensor(data, layout=self.layout))

    def view(self, shape: Any, dtype: DTypeLike | None = None, *, layout: str = CONTIGUOUS) -> "Tensor":
        """The same bytes, in their stored order, under another shape, dtype or layout."""
        spec = make_spec(shape, self.spec.dtype if dtype is None else dtype, layout)
        if spec.nbytes != self.spec.nbytes:
            raise ArgumentError(
                f"view: {spec.dtype} of shape {spec.shape} is {spec.nbytes} bytes, but the tensor has {self.nbytes}"
            )
        return Tensor(self.device, self.storage, spec, self.offset)

    def __getitem__(self, index: Any) -> "Tensor":
        """A view of the elements that integers and slices pick, which must be one run of memory."""
        shape, dtype, layout, size, nbytes, _ = self.spec
        if type(index) is slice and index.step is None and layout is CONTIGUOUS and size and shape:
            first, end = index.start, index.stop  # the commonest view, at a tenth of the cost
            first, end = 0 if first is None else first, shape[0] if end is None else end
            if type(first) is int is type(end) and 0 <= first < end <= shape[0] > (rows := end - first):
                nbytes //= shape[0]
                sizes = (rows,) if len(shape) == 1 else (rows, *shape[1:])
                spec = made(TensorSpec, (sizes, dtype, layout, rows * size // shape[0], rows * nbytes, False))
                return Tensor(self.device, self.storage, spec, (self.offset or 0) + first * nbytes)
        start, spec = part(self.spec, index)
        if not spec.size:
            return self._new(spec)
        return Tensor(
            self.device, self.storage, spec, self.offset if spec.size == self.size else (self.offset or 0) + start
        )

    def _new(self, spec: TensorSpec) -> "Tensor":
        return Tensor(self.device, self.device.queue.allocate(spec), spec)

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self.device.cuda_ordinal
        return (CPU, 0) if ordinal is None else (CUDA, ordinal)

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, copy: bool | None = None, **_: Any) -> Any:
        """A view in CUDA, if the Device shares its memory with that, and otherwise a copy on the host."""
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if self.dtype.names or wanted not in (own, (CPU, 0)):
            raise BufferError(f"{self!r} cannot go through DLPack to device {wanted}; use tensor.numpy()")
        if wanted[0] == CPU:
            if copy is False:
                raise BufferError("a Tensor is on the device, so reading it on the host needs a copy")
            return capsule_of(self.numpy(), wanted)
        source = self
        if copy:
            (source := self._new(self.spec)).copy_from(self)
        view = cuda_view(self.device.queue, source.storage, source.offset or 0, source.spec, stream)
        return capsule_of(view, wanted)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        layout = "" if self.layout == CONTIGUOUS else f" {self.layout}"
        return (
            f"<Tensor {'struct' if self.dtype.names else self.dtype}{list(self.shape)}{layout} on {self.device.name}>"
        )
