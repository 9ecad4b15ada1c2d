"""An array in device memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from threading import get_ident
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hostrt.backends.protocol import made
from hostrt.errors import ArgumentError, DeviceError
from hostrt.runtime import indexing
from hostrt.runtime.copies import strided_copy
from hostrt.runtime.cuda_views import cuda_view
from hostrt.runtime.dlpack import CPU, CUDA, capsule_of, is_cuda_tensor
from hostrt.runtime.graph import is_capturing
from hostrt.runtime.guard import traces
from hostrt.runtime.host_arrays import as_array, empty_array, stored_bytes
from hostrt.runtime.queue import READING
from hostrt.runtime.spec import (
    CHANNELS_LAST,
    CONTIGUOUS,
    STRIDED,
    Readable,
    TensorSpec,
    as_dtype,
    dense_strides,
    make_spec,
)
from hostrt.runtime.storage import Storage
from hostrt.runtime.strides import walk_of
from hostrt.runtime.texture import Texture
from hostrt.runtime.texture_copies import copy_texels


class Tensor(Readable):
    """An array on a device, made by `Device.tensor`, `empty` or `zeros`. Its memory is reused once it is dropped.

    `shape`, `dtype`, `strides`, `size`, `ndim` and `nbytes` are as in NumPy, and `device` is its Device. `layout` is
    "contiguous", "channels_last" if axis 1 is stored innermost, or "strided" for any other view. The shape is the
    logical one in every layout. `help(hostrt.ops)` has the rules of its arithmetic.

    A Tensor must fit one buffer, of `device.info.max_buffer_bytes`. Buffers are rounded up to a few sizes, so it may
    take up to an eighth more memory than `nbytes`.
    """

    __slots__ = ("__weakref__", "device", "offset", "storage")
    if TYPE_CHECKING:  # `hostrt.ops` adds these, and their reflected and in-place forms
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = cast(Any, None)
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = cast(Any, None)
        __neg__ = __abs__ = __invert__ = __setitem__ = gathered = astype = cast(Any, None)
        sum = prod = mean = var = std = min = max = argmin = argmax = any = all = cast(Any, None)
        cumsum = cumprod = nonzero = cast(Any, None)

    def __init__(self, device: Any, storage: Any, spec: TensorSpec, offset: int | None = None) -> None:
        """`offset` is the byte at which a view starts. It is None if the tensor is all of its storage, or is strided.

        The storage of an operator's stand-in is a part of a plan.
        """
        self.device, self.storage, self.spec = device, storage, spec
        self.offset = offset

    def numpy(self) -> NDArray[Any]:
        """A new array with the tensor's values, once the work that writes them is done."""
        whole = self
        if self.offset or self.spec.walk:
            self.device.queue.announce(READING)
            whole = self.copy(CONTIGUOUS if self.spec.walk else self.layout)
        array = empty_array(whole.spec)
        self.device.queue.download(whole.storage, stored_bytes(array, whole.spec))
        return array

    def item(self) -> Any:
        """The value of a tensor that has one element."""
        if self.size != 1:
            raise ArgumentError(f"item: the tensor must have one element, got shape {self.shape}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """Its values as nested lists of Python's numbers."""
        return self.numpy().tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a Tensor of one integer, with no axes, is an index; got {self.dtype} {self.shape}")
        return int(self)

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def copy(self, layout: str = CONTIGUOUS) -> "Tensor":
        """A new tensor with the same values."""
        result: Tensor = self.device.empty(self.shape, self.dtype, layout=layout)
        result.copy_elements(self)
        return result

    def copy_from(self, data: Any) -> None:
        """Overwrite the tensor with data of its shape and dtype, in order with other work.

        A Tensor of the same Device is copied on the device, even if the two overlap, and so is a Texture's first level.
        Anything else goes through host memory.
        """
        layout = CONTIGUOUS if self.spec.walk else self.layout
        if is_cuda_tensor(data):
            self.device.queue.announce("copy_from of a CUDA tensor")
            data = self.device.tensor(data, layout=layout)
        if isinstance(data, Texture) and data.device is self.device:
            self._copy_texels(data)
            return
        is_on_device = isinstance(data, Tensor) and data.device is self.device
        if not is_on_device:
            self.device.queue.announce("copy_from" + " of another Device" * isinstance(data, Tensor))
            data = as_array(data, "copy_from: data")
        if data.shape != self.shape or as_dtype(data.dtype) != self.dtype:
            raise ArgumentError(
                f"copy_from: data must be {self.dtype} of shape {self.shape}, got {data.dtype} of shape {data.shape}"
            )
        if is_on_device or self.offset is not None or self.spec.walk:
            self.copy_elements(data if is_on_device else self.device.tensor(data, layout=layout))
        else:
            self.device.queue.upload(self.storage, stored_bytes(data, self.spec))

    def copy_elements(self, source: "Tensor") -> None:
        """From a tensor of its device and dtype that can be broadcast to its shape. The two may overlap."""
        walks = walk_of(source, self.shape), walk_of(self, self.shape)
        if source.storage is self.storage:
            if walks[0] != walks[1]:
                self.copy_elements(source.copy())
        elif self.size:
            kernel, scalars = strided_copy(self.shape, self.dtype.itemsize, *walks)
            self.device.dispatch(
                kernel, source=source.window(), offsets=source.window(), result=self.window(), **scalars
            )

    def view(self, shape: Any, dtype: DTypeLike | None = None, *, layout: str = CONTIGUOUS) -> "Tensor":
        """The same bytes, in their stored order, under another shape, dtype or layout.

        Unlike `reshape`, it takes no -1 in the shape. It refuses a strided view.
        """
        if isinstance(shape, str | type | np.dtype):
            raise ArgumentError(f"view: the shape comes first, as in view(shape, {shape!r})")
        if self.spec.walk:
            raise ArgumentError("view: a strided tensor is not one run of bytes; use reshape, or view its .copy()")
        spec = make_spec(shape, self.spec.dtype if dtype is None else dtype, layout)
        if spec.nbytes != self.spec.nbytes:
            raise ArgumentError(
                f"view: {spec.dtype} of shape {spec.shape} is {spec.nbytes} bytes, but the tensor has {self.nbytes}"
            )
        return Tensor(self.device, self.storage, spec, self.offset)

    def reshape(self, *shape: Any) -> "Tensor":
        """Its elements in C's order under another shape, which may have one -1. It is a view wherever NumPy's is."""
        sizes = indexing.completed("reshape", shape[0] if len(shape) == 1 else shape, self.size)
        if math.prod(sizes) != self.size:
            raise ArgumentError(f"reshape: a tensor of shape {self.shape} cannot take the shape {sizes}")
        if self.layout != CONTIGUOUS and (view := indexing.reshaped(self, sizes)):
            return self.restrided(view)
        return self.packed().view(sizes)

    def transpose(self, *axes: Any) -> "Tensor":
        """A view with its axes in that order, or else reversed."""
        given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list | None) else axes
        return self.restrided(indexing.transposed(self, given or range(self.ndim)[::-1]))

    T = property(transpose)

    def __getitem__(self, index: Any) -> "Tensor":
        """Integers, slices, None, `...` and a struct's field give a view. Arrays of integers and masks give a copy."""
        shape, dtype, layout, size, nbytes, _, _ = self.spec
        if type(index) is slice and index.step is None and layout is CONTIGUOUS and size and shape:
            first, end = index.start, index.stop  # the commonest view, at a tenth of the cost
            first, end = 0 if first is None else first, shape[0] if end is None else end
            if type(first) is int is type(end) and 0 <= first < end <= shape[0] > (rows := end - first):
                nbytes //= shape[0]
                sizes = (rows,) if len(shape) == 1 else (rows, *shape[1:])
                spec = made(TensorSpec, (sizes, dtype, layout, rows * size // shape[0], rows * nbytes, False, ()))
                return Tensor(self.device, self.storage, spec, (self.offset or 0) + first * nbytes)
        if isinstance(index, str):
            return self.restrided(indexing.field(self, index))
        items = index if isinstance(index, tuple) else (index,)
        if all(map(indexing.is_basic, items)):
            return self.restrided(indexing.part(self, items))
        return cast(Tensor, self.gathered(items))

    def restrided(self, view: indexing.View) -> "Tensor":
        """A view of its storage, in the layout that has those strides."""
        shape, strides, start, dtype = view
        if 0 in shape:
            return cast(Tensor, self.device.empty(shape, dtype))
        is_last = self.layout == CHANNELS_LAST
        layouts = [CONTIGUOUS, CHANNELS_LAST][:: -1 if is_last else 1] if len(shape) > 2 else [CONTIGUOUS]
        for layout in layouts:
            dense = dense_strides(shape, dtype.itemsize, layout)
            if all(own == other or size == 1 for size, own, other in zip(shape, strides, dense, strict=True)):
                spec = make_spec(shape, dtype, layout, layout_inferred=self.spec.layout_inferred or not is_last)
                is_same = not self.spec.walk and spec.nbytes == self.nbytes
                return Tensor(self.device, self.storage, spec, self.offset if is_same else start)
        return Tensor(
            self.device, self.storage, make_spec(shape, dtype)._replace(layout=STRIDED, walk=(start, *strides))
        )

    def packed(self) -> "Tensor":
        """Itself if it is contiguous, and otherwise a copy."""
        return self if self.spec.layout == CONTIGUOUS else self.copy()

    def window(self) -> "Tensor":
        """The words of its storage, for a kernel that walks its strides."""
        return Tensor(self.device, self.storage, self.window_spec)

    def _copy_texels(self, texture: Texture) -> None:
        if self.shape not in (texture.shape, texture.spec.shape) or self.dtype != texture.dtype:
            got = f"{texture.dtype} of shape {texture.shape}"
            raise ArgumentError(f"copy_from: data must be {self.dtype} of shape {self.shape}, got {got}")
        copy_texels(texture, packed := self if self.layout == CONTIGUOUS else self.device.empty(self.shape, self.dtype))
        if packed is not self:
            self.copy_elements(packed)

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self.device.cuda_ordinal
        return (CPU, 0) if ordinal is None else (CUDA, ordinal)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """A view in CUDA, if the Device shares its memory with that, and otherwise a copy on the host."""
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if self.dtype.names or wanted not in (own, (CPU, 0)):
            raise BufferError(
                f"a Tensor of {self.dtype} cannot go through DLPack to device {wanted}; use tensor.numpy()"
            )
        if wanted[0] == CPU:
            if copy is False:
                raise BufferError("a Tensor is on the device, so reading it on the host needs a copy")
            return capsule_of(self.numpy(), wanted, max_version)
        # PyTorch aborts on a negative stride, and DLPack counts strides in elements.
        is_unfit = any(each < 0 or each % self.dtype.itemsize for each in (self.start, *self.strides))
        if is_unfit and copy is False:
            raise BufferError("a view with negative or uneven strides can go through DLPack only as a copy")
        source = self.copy(CONTIGUOUS if self.spec.walk else self.layout) if copy or is_unfit else self
        return capsule_of(cuda_view(self.device.queue, source.storage, source, stream), wanted, max_version)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        layout = "" if self.layout == CONTIGUOUS else f" {self.layout}"
        title = f"Tensor {'struct' if self.dtype.names else self.dtype}{list(self.shape)}{layout} on {self.device.name}"
        is_readable = isinstance(self.storage, Storage) and get_ident() not in traces and not is_capturing(self.device)
        with suppress(DeviceError):  # it may be closed
            if is_readable:
                return f"<{title}:{chr(10) if self.ndim > 1 else ' '}{self._summary()}>"
        return f"<{title}>"

    def _summary(self) -> str:
        """As NumPy prints its values. Of a large tensor, only the ends of each axis are read."""
        options, shown = np.get_printoptions(), self
        is_cut, ends = self.size > options["threshold"], options["edgeitems"] + 1
        for axis, size in enumerate(self.shape):
            if is_cut and size > 2 * ends:
                whole, before = shown, (slice(None),) * axis
                shown = self.device.empty((*whole.shape[:axis], 2 * ends, *whole.shape[axis + 1 :]), self.dtype)
                for end in (slice(ends), slice(-ends, None)):
                    shown[(*before, end)].copy_elements(whole[(*before, end)])
        return np.array2string(shown.numpy(), separator=", ", threshold=0 if is_cut else None)
