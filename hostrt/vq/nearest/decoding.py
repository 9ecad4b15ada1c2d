"""What a search needs of a quantizer: turning its codes back into rows, on the devices that use them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from hostrt.operators.arguments import Array, Operand
from hostrt.operators.transfers import as_float32, resident
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import TensorSpec
from hostrt.runtime.storage import Storage


class Decoder(ABC):
    """A model that never changes, and so is uploaded once to each device. A pickle holds nothing of a device.

    It turns `columns` codes into a row of `row_width` values. Those are float32, or else float64, which only `rows`
    can give.
    """

    def __init__(self, columns: int, row_width: int, dtype: np.dtype[Any]) -> None:
        self.columns, self.row_width, self.dtype, self.is_wide = columns, row_width, dtype, dtype == np.float64
        # Not Tensors, which would keep their device open.
        self._uploads: WeakKeyDictionary[Device, dict[Hashable, tuple[Storage, TensorSpec]]] = WeakKeyDictionary()

    @abstractmethod
    def check(self, operator: str, name: str, codes: Any) -> None:
        """Refuse an array of codes that this model cannot have made. A Tensor is not read."""

    @abstractmethod
    def tables(self, device: Device, keeps_zeros: bool = True) -> Sequence[Any]:
        """What `decode_rows` takes: a function, and its last arguments.

        The code of a row with NaN stands for zeros, or else for NaN, which no search finds.
        """

    @abstractmethod
    def rows(self, codes: Array, keeps_zeros: bool = True) -> Array:
        """As `decode`, on the host and in the model's dtype. `keeps_zeros` is as for `tables`."""

    def for_tensors(self, may_centre: bool, is_result: bool = False) -> Self:
        """A float32 decoder that can stand in for this one, if there is one. Its rows must first be `centred`."""
        return self

    def centred(self, rows: Tensor) -> Tensor:
        return rows

    def decode(self, device: Device, codes: Operand, keeps_zeros: bool = True) -> Tensor:
        """The rows of a matrix of codes."""
        result: Tensor = device.empty((codes.shape[0], self.row_width))
        decode_rows(resident(device, codes), slice(0, codes.shape[0]), result, self.tables(device, keeps_zeros))
        return result

    def absent(self, device: Device, keeps_zeros: bool) -> Tensor:
        return self.uploaded(device, keeps_zeros, lambda: np.full(self.row_width, 0 if keeps_zeros else np.nan))

    def uploaded(self, device: Device, name: Hashable, values: Callable[[], Array]) -> Tensor:
        uploads = self._uploads.setdefault(device, {})
        if name not in uploads:
            tensor = as_float32(device, values())
            uploads[name] = tensor.storage, tensor.spec
        return Tensor(device, *uploads[name])


def decode_rows(codes: Tensor, rows: slice, result: Tensor, tables: Sequence[Any]) -> None:
    """Decode some rows of `codes` into the first of `result`."""
    function, *arguments = tables
    function(codes, rows, result, *arguments)
