"""What an index learns in training: the list that a row goes to, and the words that it is stored as."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hostrt import ops
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, round_up
from hostrt.operators.arguments import LARGEST_FLOAT, Array, Operand
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Device, Tensor
from hostrt.vq.frames import SMALLEST_MAGNITUDE, Frame, is_wide, row_exponents
from hostrt.vq.matrices import unit_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.passes import METRICS
from hostrt.vq.quantizers.base import codec_of

# In the order that shaders/ml/vq/index/stored.slangh numbers them.
KINDS = ("float32", "float16", "product", "residual", "scalar")
ID_BYTES = 8
# The scan multiplies its vectors by 2 to a power up to this.
MAX_EXPONENT = 50


class Format(NamedTuple):
    """What the kernels are told about the stored rows."""

    metric: int
    kind: int
    dim: int
    lists: int
    row_words: int
    bits: int
    parts: int
    part_width: int
    num_codes: int
    codebooks_start: int


class Tables(NamedTuple):
    """A coding on a device. A scalar quantizer's rows are searched as they lie after its rotation."""

    centers: Tensor
    model: Tensor
    rotation: Tensor | None  # which multiplies queries from the right


@dataclass(frozen=True, eq=False)
class Coding:
    """An index with no lists has one center all the same, and that is zero if it has a quantizer."""

    metric: str
    centers: Array  # float32, less the offset
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))  # of rows that are stored whole
    quantizer: Any = None
    offset: Array | None = None  # float64, taken from every row and query before it is rounded to float32
    normalizes: bool = False  # whether the quantizer codes each row at length 1
    exponent: int = 0  # brings a row's difference from its center into the range of float16; only speed depends on it
    _tables: list[Tables] = field(default_factory=list, init=False)

    @cached_property
    def codec(self) -> Any:
        return None if self.quantizer is None else codec_of(self.quantizer)

    @cached_property
    def row_bytes(self) -> int:
        return int(self.codec.code_bytes if self.codec else self.centers.shape[1] * self.dtype.itemsize)

    @cached_property
    def format(self) -> Format:
        (lists, dim), codec = self.centers.shape, self.codec
        kind = KINDS.index(codec.kind if codec else self.dtype.name)
        parts, num_codes, width = codec.codebooks.shape if codec and codec.kind != "scalar" else (1, 1, 1)
        sizes = dim, lists, ceil_div(self.row_bytes, 4), codec.bits if codec else 8
        part_width = width if KINDS[kind] == "product" else 1
        return Format(METRICS.index(self.metric), kind, *sizes, parts, part_width, num_codes, lists * round_up(dim, 4))

    def tables(self, device: Device) -> Tables:
        for tables in self._tables:
            if tables.model.device is device:
                return tables
        centers, codebooks, rotation = self.centers, np.empty(0, np.float32), None
        if self.codec and self.codec.kind == "scalar":
            rotation = as_float32(device, self.codec.rotation.T)
            centers = (centers.astype(np.float64) + self.codec.mean) @ self.codec.rotation.T
        elif self.codec:
            codebooks = self.codec.codebooks.ravel()
        model = np.concatenate([np.pad(centers, ((0, 0), (0, -centers.shape[1] % 4))).ravel(), codebooks])
        self._tables[:] = [tables := Tables(as_float32(device, self.centers), as_float32(device, model), rotation)]
        return tables

    def held(self) -> list[Tensor | None]:
        return [tensor for tables in self._tables for tensor in tables]

    def framed(self, device: Device, name: str, rows: Operand) -> Tensor:
        """A matrix less the offset, as float32."""
        if isinstance(rows, Tensor) and rows.device is not device:
            rows = rows.numpy()
        if isinstance(rows, Tensor) or not is_wide(rows):
            return Frame(self.offset).on_device(device, rows)
        exact = Frame(self.offset).exact(rows)
        sizes = np.abs(exact).max(axis=1, initial=0)
        is_huge, is_tiny = np.isfinite(sizes) & (sizes > LARGEST_FLOAT), (sizes > 0) & (sizes < SMALLEST_MAGNITUDE)
        if self.metric == "cosine":
            exact = np.ldexp(exact, np.where((is_huge | is_tiny)[:, None], -row_exponents(exact), 0))
        elif (is_lost := is_huge | (is_tiny & (self.metric == "dot" and name == "queries"))).any():
            raise ArgumentError(
                f"Index: {name} must be within the range of float32, got a row whose largest value is "
                f"{sizes[is_lost][0]:g}; scale the data"
            )
        return as_float32(device, exact)

    def lists_of(self, rows: Tensor) -> Tensor:
        """Each row's list, or -1 if it holds NaN or inf. With dot the nearest center leaves the least to code."""
        centers = self.tables(rows.device).centers
        labels: Tensor = assign(rows, centers, metric="cosine" if self.metric == "cosine" else "l2")
        return labels

    def residuals(self, rows: Tensor, labels: Tensor) -> Tensor:
        differences: Tensor = (unit_rows(rows) if self.normalizes else rows) - self.tables(rows.device).centers[labels]
        return differences

    def encoded(self, rows: Tensor, labels: Tensor) -> Tensor:
        """The words of rows of the index's dtype."""
        codes = self.codec.packed(self.residuals(rows, labels)) if self.codec else rows
        codes = codes.view((len(rows), self.row_bytes), np.uint8)
        if padding := -self.row_bytes % 4:
            codes = ops.concatenate([codes, rows.device.zeros((len(rows), padding), np.uint8)], axis=1)
        words: Tensor = codes.view((len(rows), self.format.row_words), np.uint32)
        return words

    def decoded(self, device: Device, words: Array, labels: Array) -> Array:
        """The rows that are stored as these words, less the offset."""
        codes = np.ascontiguousarray(words.view(np.uint8)[:, : self.row_bytes])
        if not self.codec:
            return codes.view(self.dtype).astype(np.float32)
        rows: Array = (self.codec.unpacked(device.tensor(codes)) + self.tables(device).centers[labels]).numpy()
        return rows

    def restored(self, rows: Array) -> Array:
        """With the offset, as float64 if there is one."""
        return rows.copy() if self.offset is None else Frame(self.offset).restored(rows)
