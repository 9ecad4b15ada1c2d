"""The codecs of the quantizers whose code is an index into each of several codebooks."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.data.lazy import LazyRows
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import batch_bytes
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32, resident
from hostrt.ops import stack
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.arguments import check_shape, is_float
from hostrt.vq.frames import Frame, for_tensors, is_wide, offset_terms
from hostrt.vq.matrices import mapped
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.compact import check_codes, compact_tensor, index_dtype
from hostrt.vq.nearest.lookup import lookup
from hostrt.vq.quantizers.beams import best_indices, gain_for
from hostrt.vq.quantizers.codec import Codec, CodeFormat
from hostrt.vq.quantizers.subspaces import columns_of, encodes_together, nearest_in_subspaces

HALF_BYTE, HALF_BYTE_CODES = "uint4", 16


class CodebookCodec(Codec):
    """Codebooks (parts, num_codes, code_dim). With fewer `columns` than parts, each byte holds two indices."""

    def __init__(self, codebooks: Array, columns: int, row_width: int) -> None:
        super().__init__(columns, row_width, codebooks.dtype)
        self.codebooks = np.array(codebooks, order="C")
        self.parts, self.num_codes, self.code_dim = codebooks.shape
        self.bits = 4 if self._can_pack() else 8 * np.min_scalar_type(self.num_codes - 1).itemsize
        self.code_bytes = ceil_div(self.parts * self.bits, 8)
        self.offset_terms: Sequence[Array] = ()
        self.relatives = dict[Hashable, Any]()  # codecs that were made from this one

    @abstractmethod
    def with_codebooks(self, codebooks: Array) -> Self: ...

    @abstractmethod
    def indices(self, rows: Operand) -> Operand:
        """The int32 codes of a matrix: a Tensor of any floats, or a float64 array."""

    @property
    def identity(self) -> Array:
        return self.codebooks

    def format_of(self, operator: str, dtype: DTypeLike | None) -> CodeFormat:
        if not (isinstance(dtype, str) and dtype == HALF_BYTE):
            checked = index_dtype(operator, "int32" if dtype is None else dtype, self.num_codes)
            return CodeFormat(checked, 8 * checked.itemsize, self.parts)
        if self.kind != "product" or self.num_codes > HALF_BYTE_CODES:
            raise ArgumentError(
                f"{operator}: dtype {HALF_BYTE!r} is for a ProductQuantizer of at most {HALF_BYTE_CODES} codes; "
                f"use {np.min_scalar_type(self.num_codes - 1)}"
            )
        return CodeFormat(np.dtype(np.uint8), self.bits, self.code_bytes)

    def encode(self, operator: str, form: CodeFormat, check_finite: bool, rows: Operand) -> Tensor:
        device, codec = default_device(), self
        has_spare = isinstance(rows, Tensor) and self.num_codes < 2**form.bits
        if isinstance(rows, Tensor):
            codec = self.for_tensors(may_centre=True)
            rows = codec.centred(rows)
        if codec.is_wide or is_wide(rows):
            rows = np.asarray(rows, np.float64)
        else:
            rows = rows if isinstance(rows, Tensor) and is_float(rows) else as_float32(device, rows)
        refuses = check_finite and form.dtype.kind == "u" and not has_spare
        return compact_tensor(operator, resident(device, codec.indices(rows)), form.dtype, refuses, form.bits)

    def check(self, operator: str, name: str, codes: Any) -> None:
        if self.columns == self.parts:
            check_codes(operator, name, codes, self.num_codes)
        elif self.num_codes < HALF_BYTE_CODES - 1 and isinstance(codes, np.ndarray | LazyRows):
            matrix = codes.reshape(-1, self.columns) if isinstance(codes, np.ndarray) else codes
            check_codes(operator, name, mapped(matrix, self._unpacked_array, self.parts, np.int8), self.num_codes)

    def for_tensors(self, may_centre: bool, is_result: bool = False) -> Self:
        if self.is_wide and (may_centre, is_result) not in self.relatives:
            spanning = self.row_width // self.code_dim
            detail = float(np.abs(self.codebooks[-1]).max()) if spanning < self.parts else 0.0
            parts = enumerate(self.codebooks)
            frames = [for_tensors(codes, may_centre and part < spanning, is_result, detail) for part, codes in parts]
            found, stand_in = [frame for frame in frames if frame], None
            if len(found) == self.parts:
                offset = np.hstack([frame.restored(np.zeros(self.code_dim)) for frame in found[:spanning]])
                stand_in = self.with_codebooks(np.stack(list(map(Frame.rounded, found, self.codebooks))))
                stand_in.offset_terms = offset_terms(offset)
            self.relatives[may_centre, is_result] = stand_in
        return (self.is_wide and self.relatives[may_centre, is_result]) or self

    def centred(self, rows: Tensor) -> Tensor:
        for number, term in enumerate(self.offset_terms):
            rows = as_float32(rows.device, rows) - self.uploaded(rows.device, ("offset", number), term.view)
        return rows

    def codebooks_for(self, rows: Operand) -> list[Any]:
        """Of the same kind as the rows."""
        if not isinstance(rows, Tensor):
            return list(self.codebooks)
        return [self.uploaded(rows.device, ("codebook", part), own.view) for part, own in enumerate(self.codebooks)]

    def tables(self, device: Device, keeps_zeros: bool = True) -> Sequence[Any]:
        groups = spans(self.parts, max(batch_bytes(device.info) // self.codebooks[0].nbytes, 1))
        tables = [self.uploaded(device, ("parts", each.start, each.stop), self.codebooks[each].view) for each in groups]
        return _decode_rows, self.columns < self.parts, self.absent(device, keeps_zeros), *tables

    def rows(self, codes: Array, keeps_zeros: bool = True) -> Array:
        indices = codes if self.columns == self.parts else self._unpacked_array(codes)
        if not self.is_wide:
            rows = self.decode(default_device(), codes).numpy()
        else:
            parts = map(lookup, self.codebooks, indices.T)
            rows = reduce(np.add, parts) if self.code_dim == self.row_width else np.hstack(list(parts))
        if not keeps_zeros:
            rows[((indices < 0) | (indices >= self.num_codes)).any(axis=1)] = np.nan
        return rows

    def _can_pack(self) -> bool:
        return self.kind == "product" and self.num_codes <= HALF_BYTE_CODES and self.parts > 1

    def _unpacked_array(self, codes: Array) -> Array:
        halves = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), 2 * self.columns)[:, : self.parts]
        return np.where(halves == max(self.num_codes, 15), -1, halves.astype(np.int8))


class ProductCodec(CodebookCodec):
    """A row's codes lie side by side."""

    kind = "product"

    def __init__(self, codebooks: Array, columns: int | None = None) -> None:
        super().__init__(codebooks, columns or len(codebooks), len(codebooks) * codebooks.shape[2])

    def __reduce__(self) -> tuple[Any, ...]:
        return ProductCodec, (self.codebooks, self.columns)

    def with_codebooks(self, codebooks: Array) -> Self:
        return type(self)(codebooks, self.columns)

    def reader(self, operator: str, name: str, codes: Any) -> Self:
        if self.bits == 4 and codes.shape[-1:] == (self.code_bytes,) and codes.dtype == np.uint8:
            if HALF_BYTE not in self.relatives:
                self.relatives[HALF_BYTE] = type(self)(self.codebooks, self.code_bytes)
            return self.relatives[HALF_BYTE]  # type: ignore[no-any-return]
        check_shape(operator, name, codes, self.parts)
        return self

    def indices(self, rows: Operand) -> Any:
        if not isinstance(rows, Tensor):
            return np.stack(_in_turn(self.codebooks_for(rows), rows), axis=1)
        if encodes_together(rows.shape[0], self.codebooks.shape):
            return nearest_in_subspaces(rows, self.uploaded(rows.device, ("parts", 0, self.parts), self.codebooks.view))
        return _in_turn_on_device(self.codebooks_for(rows), rows)


class ResidualCodec(CodebookCodec):
    """A row is the sum of its codes, in their order."""

    kind = "residual"

    def __init__(self, codebooks: Array, beam_size: int = 1) -> None:
        super().__init__(codebooks, len(codebooks), codebooks.shape[2])
        self.beam_size, self._gain = beam_size, gain_for(self.codebooks)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResidualCodec, (self.codebooks, self.beam_size)

    def with_codebooks(self, codebooks: Array) -> Self:
        return type(self)(codebooks, self.beam_size)

    def reader(self, operator: str, name: str, codes: Any) -> Self:
        if not codes.ndim or not 1 <= (stages := codes.shape[-1]) <= self.parts:
            raise ArgumentError(
                f"{operator}: {name} must have shape (rows, {self.parts}), or fewer columns for the first stages, "
                f"got {tuple(codes.shape)}"
            )
        if stages < self.parts and ("stages", stages) not in self.relatives:
            self.relatives["stages", stages] = self.with_codebooks(self.codebooks[:stages])
        return self.relatives.get(("stages", stages), self)  # type: ignore[no-any-return]

    def indices(self, rows: Operand) -> Any:
        rows = as_float32(rows.device, rows) if isinstance(rows, Tensor) else rows
        return best_indices(self.codebooks_for(rows), rows, self.beam_size, self._gain)


def _in_turn(codebooks: Sequence[Operand], rows: Operand) -> list[Any]:
    return [assign(columns_of(part, codes.shape[1], rows), codes) for part, codes in enumerate(codebooks)]


@operator
def _in_turn_on_device(codebooks: list[Tensor], rows: Tensor) -> Any:
    return stack(_in_turn(codebooks, rows), axis=1)


def _decode_rows(codes: Tensor, rows: slice, result: Tensor, is_packed: bool, absent: Tensor, *tables: Tensor) -> None:
    shared = {"indices": codes, "absent": absent, "result": result, "first_row": rows.start}
    shared |= {"rows": rows.stop - rows.start, "index_bits": 4 if is_packed else 8 * codes.dtype.itemsize}
    shared |= {"is_signed": codes.dtype.kind == "i"}
    first_part = 0
    for table in tables:
        builtin("vq_decode")(table=table, first_part=first_part, aligned=table.shape[2] % 4 == 0, **shared)
        first_part += len(table)
