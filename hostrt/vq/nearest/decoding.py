"""A quantizer's codebooks on the devices that use them, and turning its indices back into rows there."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hostrt.integers import spans
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import batch_bytes
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32, resident
from hostrt.runtime import Device, Tensor, default_device
from hostrt.runtime.spec import TensorSpec
from hostrt.runtime.storage import Storage
from hostrt.vq.frames import Frame, for_tensors, offset_terms
from hostrt.vq.nearest.lookup import lookup


class Decoder:
    """Codebooks (parts, num_codes, width) that never change, and so are uploaded once to each device.

    They are float32, or else float64, which only `rows` can decode. A row is the sum of its codes if `row_width` is
    theirs, and otherwise they lie side by side. A pickle holds nothing of a device.
    """

    def __init__(self, codebooks: Array, row_width: int, terms: Sequence[Array] = ()) -> None:
        self.codebooks, self.row_width = np.array(codebooks, order="C"), row_width
        self.dtype, self.is_wide = codebooks.dtype, codebooks.dtype == np.float64
        self._offset_terms, self._stand_ins = terms, dict[tuple[bool, bool], Decoder | None]()
        self.parts, self.num_codes, self.code_dim = codebooks.shape
        # Not Tensors, which would keep their device open.
        self._uploads: WeakKeyDictionary[Device, dict[Hashable, tuple[Storage, TensorSpec]]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.codebooks, self.row_width)

    def for_tensors(self, may_centre: bool, is_result: bool = False) -> "Decoder":
        """A float32 decoder that can stand in for this one, if there is one. Its rows must first be `centred`."""
        if self.is_wide and (may_centre, is_result) not in self._stand_ins:
            spanning = self.row_width // self.code_dim
            detail = float(np.abs(self.codebooks[-1]).max()) if spanning < self.parts else 0.0
            parts = enumerate(self.codebooks)
            frames = [for_tensors(codes, may_centre and part < spanning, is_result, detail) for part, codes in parts]
            found, stand_in = [frame for frame in frames if frame], None
            if len(found) == self.parts:
                offset = np.hstack([frame.restored(np.zeros(self.code_dim)) for frame in found[:spanning]])
                rounded = np.stack(list(map(Frame.rounded, found, self.codebooks)))
                stand_in = Decoder(rounded, self.row_width, offset_terms(offset))
            self._stand_ins[may_centre, is_result] = stand_in
        return (self.is_wide and self._stand_ins[may_centre, is_result]) or self

    def centred(self, rows: Tensor) -> Tensor:
        for number, term in enumerate(self._offset_terms):
            rows = rows - self._uploaded(rows.device, ("offset", number), term.view)
        return rows

    def codebook(self, device: Device, part: int) -> Tensor:
        return self._uploaded(device, ("codebook", part), lambda: self.codebooks[part])

    def is_of(self, codebooks: Array) -> bool:
        """By their bytes, which alone show a change in place."""
        if (codebooks.shape, codebooks.dtype) != (self.codebooks.shape, self.dtype):
            return False
        words = f"u{codebooks.itemsize}"
        return np.array_equal(np.ascontiguousarray(codebooks).view(words), self.codebooks.view(words))

    def tables(self, device: Device, keeps_zeros: bool = True) -> list[Tensor]:
        """What `decode_rows` takes. An index of -1 stands for zeros, or else for NaN, which no search finds."""
        absent = partial(np.full, self.row_width, 0 if keeps_zeros else np.nan)
        groups = spans(self.parts, max(batch_bytes(device.info) // self.codebooks[0].nbytes, 1))
        tables = [self._uploaded(device, (each.start, each.stop), self.codebooks[each].view) for each in groups]
        return [self._uploaded(device, ("absent", keeps_zeros), absent), *tables]

    def decode(self, device: Device, indices: Operand) -> Tensor:
        """The rows of a matrix of indices."""
        result: Tensor = device.empty((len(indices), self.row_width))
        decode_rows(resident(device, indices), slice(0, len(indices)), result, self.tables(device))
        return result

    def rows(self, indices: Array, keeps_zeros: bool = True) -> Array:
        """The same on the host, in the codebooks' dtype. `keeps_zeros` is as for `tables`."""
        if not self.is_wide:
            rows = self.decode(default_device(), indices).numpy()
        else:
            codes = map(lookup, self.codebooks, indices.T)
            rows = reduce(np.add, codes) if self.code_dim == self.row_width else np.hstack(list(codes))
        if not keeps_zeros:
            rows[((indices < 0) | (indices >= self.num_codes)).any(axis=1)] = np.nan
        return rows

    def _uploaded(self, device: Device, name: Hashable, values: Callable[[], Array]) -> Tensor:
        uploads = self._uploads.setdefault(device, {})
        if name not in uploads:
            tensor = as_float32(device, values())
            uploads[name] = tensor.storage, tensor.spec
        return Tensor(device, *uploads[name])


def decode_rows(indices: Tensor, rows: slice, result: Tensor, tables: Sequence[Tensor]) -> None:
    """Decode some rows of `indices` into the first of `result`."""
    (absent, *groups), first_part = tables, 0
    shared = {"indices": indices, "absent": absent, "result": result, "first_row": rows.start}
    shared |= {"rows": rows.stop - rows.start, "index_bytes": indices.dtype.itemsize}
    shared |= {"is_signed": indices.dtype.kind == "i"}
    for table in groups:
        builtin("vq_decode")(table=table, first_part=first_part, aligned=table.shape[2] % 4 == 0, **shared)
        first_part += len(table)
