"""Sorting the rows of a matrix with the kernels of shaders/ops/sorting/, and finding only the start of their order."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, even_share
from hostrt.operators.kernels import builtin
from hostrt.ops.types import BOOL, INT32, DType
from hostrt.runtime import Tensor
from hostrt.runtime.spec import is_float
from hostrt.symbols import lifted

# These mirror the shaders.
TILE, DIGIT_BITS, MAX_CHUNK_LENGTH = 3840, 8, 32
_INTEGER, _FLOAT, _BOOLEAN = range(3)
# About this many workgroups count the digits, each in one run of tiles.
RUNS = 512
# Each tile adds up the counts of its row's runs itself, if those are this few, or if all tiles then read this few.
FEW_RUNS, FEW_READS = 8, 2**14
# Chunks pay if a row is this many times longer than the part to keep, unless one launch sorts this few elements.
MIN_CHUNKED_RATIO, FEW_ELEMENTS = 16, 2**21

_square_root = lifted(math.isqrt)


class Order(NamedTuple):
    """How elements are compared. Integers that are known to be from 0 to 2**bits - 1 need fewer passes."""

    dtype: DType
    bits: int
    descending: bool = False

    @classmethod
    def of(cls, dtype: DType, descending: bool = False) -> "Order":
        return cls(dtype, 1 if dtype == BOOL else 8 * dtype.itemsize, descending)

    def arguments(self) -> dict[str, Any]:
        size, floats = self.dtype.itemsize, is_float(self.dtype)
        sign = 1 << (8 * min(size, 4) - 1) if floats or self.dtype.kind == "i" else 0
        infinity = int(np.array(np.inf, self.dtype).view(f"u{size}")) >> (32 if size == 8 else 0) if floats else 0
        fields = {"sign": sign, "infinity": infinity, "reversal": 2**32 - 1 if self.descending else 0}
        return {"order": fields, "bytes": size, "kind": _FLOAT if floats else _BOOLEAN * (self.dtype == BOOL)}


class Buffers:
    """Two tensors that take turns as the target of a sort's steps. So one is scratch, and the other the result."""

    def __init__(self, model: Tensor, dtype: DType) -> None:
        self._model, self._dtype = model, dtype
        self._turns: Iterator[Tensor] = cycle(model.device.empty(model.size, dtype) for _ in range(2))

    def next(self, shape: tuple[int, ...]) -> Tensor:
        """A shape with fewer elements than the model gets a tensor of its own."""
        is_whole = math.prod(shape) == self._model.size
        return next(self._turns).view(shape) if is_whole else self._model.device.empty(shape, self._dtype)


def sort_by_bits(keys: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """A row of integers from 0 to 2**bits - 1 in order, stably, and the int32 index that each had."""
    matrix = keys.reshape(1, keys.size)
    ordered, indices = sort_rows(matrix, Order(keys.dtype, max(bits, 1)), *buffers_for(matrix))
    return ordered.view(keys.size), indices.view(keys.size)


def buffers_for(x: Tensor) -> tuple[Buffers, Buffers]:
    return Buffers(x, x.dtype), Buffers(x, INT32)


def sort_rows(
    matrix: Tensor,
    order: Order,
    for_elements: Buffers,
    for_indices: Buffers | None,
    *,
    gives_elements: bool = True,
    indices: Tensor | None = None,
    kept: int | None = None,
) -> tuple[Any, Any]:
    """The first `kept` elements of each row's stable order, and their `indices`, which by default count along it.

    The indices are None without `for_indices`, and the elements without `gives_elements`.
    """
    device, (rows, length), elements = matrix.device, matrix.shape, matrix.packed()
    kept, unread, unwritten = length if kept is None else kept, device.empty(1, INT32), device.empty(1, INT32)
    if not (rows and kept):
        return device.empty((rows, kept), matrix.dtype), device.empty((rows, kept), INT32)
    shared = {"rows": rows, "length": length, **order.arguments()}

    def move(kernel: str, is_last: bool, **arguments: Any) -> tuple[Any, Any]:
        shape = rows, kept if is_last else length
        new_elements = for_elements.next(shape) if gives_elements or not is_last else None
        new_indices = for_indices.next(shape) if for_indices else None
        device.dispatch(
            builtin(kernel),
            elements=elements,
            indices=unread if indices is None else indices,
            has_indices=indices is not None,
            sorted_elements=unwritten if new_elements is None else new_elements,
            gives_elements=new_elements is not None,
            sorted_indices=unwritten if new_indices is None else new_indices,
            gives_indices=new_indices is not None,
            kept=shape[1],
            **shared,
            **arguments,
        )
        return new_elements, new_indices

    if length <= TILE:
        return move("sort_short_rows", True, tile_rows=TILE // length, bits=order.bits)
    tiles = ceil_div(length, TILE)
    run_tiles = even_share(tiles, ceil_div(rows * tiles, RUNS))
    runs, passes = ceil_div(tiles, run_tiles), ceil_div(order.bits, DIGIT_BITS)
    is_scanned = runs > FEW_RUNS and rows * tiles * runs > FEW_READS
    tile_counts, run_counts = (device.empty((rows, each, 2**DIGIT_BITS), np.uint32) for each in (tiles, runs))
    for number in range(passes):
        digits = {"shift": number * DIGIT_BITS, "digit_bits": min(order.bits - number * DIGIT_BITS, DIGIT_BITS)}
        digits |= {"tile_counts": tile_counts, "run_counts": run_counts, "run_tiles": run_tiles}
        device.dispatch(builtin("sort_count_digits"), elements=elements, **shared, **digits)
        if is_scanned:
            device.dispatch(builtin("sort_scan_counts"), run_counts=run_counts)
        elements, indices = move("sort_scatter_digits", number == passes - 1, is_scanned=is_scanned, **digits)
    return elements, indices


def first_of_rows(matrix: Tensor, order: Order, kept: int) -> tuple[Tensor, Tensor]:
    """As `sort_rows`, but of a long row it sorts only the `kept` chunks whose own first elements come first.

    Any other element has one before it in each of those chunks, so it cannot be among the first.
    """
    device, (rows, length) = matrix.device, matrix.shape
    if not (rows and kept) or length < MIN_CHUNKED_RATIO * kept or (length <= TILE and matrix.size <= FEW_ELEMENTS):
        return sort_rows(matrix, order, *buffers_for(matrix), kept=kept)
    chunk_length = min(_square_root(length // kept), MAX_CHUNK_LENGTH)
    chunks = ceil_div(length, chunk_length)
    shared = {"elements": matrix, "length": length, "chunk_length": chunk_length, **order.arguments()}
    keys = device.empty((rows, chunks), f"u{max(matrix.dtype.itemsize, 4) * 8}")
    device.dispatch(builtin("sort_chunk_keys"), keys=keys, rows=rows, chunks=chunks, **shared)
    _, chosen = first_of_rows(keys, Order(keys.dtype, order.bits), kept)
    chosen, _ = sort_rows(chosen, Order(INT32, (chunks - 1).bit_length()), Buffers(chosen, INT32), None)
    candidates = device.empty((rows, kept * chunk_length), matrix.dtype)
    indices = device.call(builtin("sort_gather_chunks"), chosen=chosen, candidates=candidates, **shared)
    return sort_rows(candidates, order, *buffers_for(candidates), indices=indices, kept=kept)
