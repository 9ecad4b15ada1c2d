"""A quantizer's codebooks on the devices that use them, and turning its indices back into rows there."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hostrt.ops.arguments import Array, Operand
from hostrt.ops.batches import batch_bytes, spans
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.runtime.spec import CONTIGUOUS, TensorSpec
from hostrt.runtime.storage import Storage
from hostrt.vq.data.offsets import centred, less_terms, offset_terms, split_offset


class Decoder:
    """Codebooks (parts, num_codes, width) that never change, and so are uploaded once to each device.

    A row is the sum of its codes if `row_width` is theirs, and otherwise they lie side by side. `offset` has been
    taken off those that together span a row. A pickle holds nothing of a device.
    """

    def __init__(self, codebooks: Array, row_width: int, offset: Array | None = None) -> None:
        self._codebooks, self.row_width, self.offset = codebooks, row_width, offset
        self.parts, self.num_codes, self.code_dim = codebooks.shape
        # Not Tensors, which would keep their device open.
        self._uploads: WeakKeyDictionary[Device, dict[Hashable, tuple[Storage, TensorSpec]]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self._codebooks, self.row_width, self.offset)

    def codebook(self, device: Device, part: int) -> Tensor:
        return self._uploaded(device, ("codebook", part), lambda: self._codebooks[part])

    def centred(self, device: Device, rows: Operand) -> Tensor:
        """Rows less the offset, as float32."""
        if self.offset is None or not isinstance(rows, Tensor):
            return centred(device, rows, self.offset)
        terms = enumerate(offset_terms(self.offset))
        return less_terms(rows, [self._uploaded(device, ("offset", number), term.view) for number, term in terms])

    def tables(self, device: Device, keeps_zeros: bool = True) -> list[Tensor]:
        """What `add_decoding` takes. An index of -1 stands for zeros, or else for NaN, which no search finds."""

        def absent() -> Array:
            return np.full(self.row_width, 0 if keeps_zeros else np.nan)

        groups = spans(self.parts, max(batch_bytes(device.info) // self._codebooks[0].nbytes, 1))
        tables = [self._uploaded(device, (each.start, each.stop), self._codebooks[each].view) for each in groups]
        return [self._uploaded(device, ("absent", keeps_zeros), absent), *tables]

    def decode(self, device: Device, indices: Operand) -> Tensor:
        """Rows without the offset, from a matrix of indices."""
        rows: Tensor = run(_plan, (uploaded(device, indices), *self.tables(device)))
        return rows

    def _uploaded(self, device: Device, name: Hashable, values: Callable[[], Array]) -> Tensor:
        uploads = self._uploads.setdefault(device, {})
        if name not in uploads:
            tensor = as_float32(device, values())
            uploads[name] = tensor.storage, tensor.spec
        return Tensor(device, *uploads[name])


class Decoders:
    """A copy of some codebooks: `plain`, and `centred` without their offset, if they are float64 and have one."""

    def __init__(self, codebooks: Array, row_width: int) -> None:
        self._copy, spanning = np.array(codebooks, order="C"), row_width // codebooks.shape[2]
        self.plain = self.centred = Decoder(np.asarray(self._copy, np.float32), row_width)
        side_by_side, offset = split_offset(np.hstack(list(codebooks[:spanning])))
        if offset is not None:
            shifted = np.stack([*np.hsplit(side_by_side, spanning), *codebooks[spanning:]], dtype=np.float32)
            self.centred = Decoder(shifted, row_width, offset)

    def are_of(self, codebooks: Array) -> bool:
        """By their bytes, which alone show a change in place."""
        if (codebooks.shape, codebooks.dtype) != (self._copy.shape, self._copy.dtype):
            return False
        words = f"u{min(codebooks.itemsize, 8)}"
        return np.array_equal(np.ascontiguousarray(codebooks).view(words), self._copy.view(words))


def uploaded(device: Device, values: Operand) -> Tensor:
    """A Tensor as it is, or an array in its own dtype."""
    return values if isinstance(values, Tensor) else device.tensor(values, layout=CONTIGUOUS)


def add_decoding(plan: Builder, indices: Slot, rows: slice, result: Slot, tables: Sequence[Slot]) -> None:
    """Decode some rows of `indices` into the first of `result`."""
    (absent, *groups), first_part, count = tables, 0, rows.stop - rows.start
    shared = {"indices": indices, "absent": absent, "result": result, "row_width": absent.size}
    shared |= {"first_row": rows.start, "rows": count, "all_parts": indices.shape[-1]}
    shared |= {"index_bytes": indices.dtype.itemsize, "is_signed": indices.dtype.kind == "i"}
    for table in groups:
        parts, num_codes, code_dim = table.shape
        own = {"first_part": first_part, "parts": parts, "num_codes": num_codes, "code_dim": code_dim}
        work = 4 * count * parts * code_dim
        plan.dispatch(builtin("vq_decode"), work, table=table, aligned=code_dim % 4 == 0, **shared, **own)
        first_part += parts


def _plan(plan: Builder, indices: Slot, *tables: Slot) -> Slot:
    result = plan.empty((indices.shape[0], tables[0].size))
    add_decoding(plan, indices, slice(0, indices.shape[0]), result, tables)
    return result
