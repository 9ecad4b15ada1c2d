"""Quantizers that give each row several indices, one from each of several k-means codebooks."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, check_indices, device_of, integer
from hostrt.ops.batches import map_rows
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32, narrowed, resident
from hostrt.runtime import Tensor
from hostrt.vq.data.arguments import (
    MAX_CODE_DIM,
    MAX_CODES,
    as_rows,
    check_codebook_shape,
    check_in_codebook,
    check_width,
    code_numbers,
    is_dask_array,
    reshaped,
)
from hostrt.vq.data.matrices import add_scaled, copy_columns, take_columns
from hostrt.vq.data.shards import Prepare
from hostrt.vq.data.training_data import TrainingData
from hostrt.vq.models.model import Model, NotFittedError, parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.lookup import look_up_rows
from hostrt.vq.training.fitting import check_enough_rows, draw_seeds, fit_centers, storable

MAX_STAGES = 256


class _Quantizer(Model):
    """`codebooks_` is (parts, num_codes, width) once fitted."""

    codebooks_: Array

    def __init__(self, parts: int, num_codes: int, max_iter: int, tol: float, verbose: bool, random_state: Any) -> None:
        self._parts, self.num_codes = parts, integer(self._KIND, "num_codes", num_codes, 1, MAX_CODES)
        self.max_iter, self.tol, self.verbose, self.random_state = max_iter, tol, verbose, random_state

    def fit(self, x: Any, *, sample_weight: Any = None) -> Self:
        """Train each codebook with k-means, on anything that `KMeans.fit` takes."""
        data = TrainingData(self._KIND, x, sample_weight)
        check_enough_rows(self._KIND, "num_codes", self.num_codes, data.rows)
        shape = self.num_codes, self._code_width(data.code_dim)
        codebooks: list[Array] = []
        for part, seed in enumerate(draw_seeds(self._KIND, self.random_state, self._parts), 1):
            shards = data.shards(self._next_input(tuple(codebooks), shape[1]))
            title = f"codebook {part} of {self._parts}" if self.verbose else None
            fitted = fit_centers(self._KIND, shards, shape, [seed], max_iter=self.max_iter, tol=self.tol, title=title)
            codebooks.append(fitted.centers)
        self.codebooks_ = np.stack(codebooks)
        return self

    def encode(self, x: Any) -> Any:
        """Indices (..., parts) for rows (..., D). One is -1 where the columns that it covers hold NaN or inf."""
        return apply_to_rows(self._KIND, self._encode, x, self._row_width(), (self._parts,), np.int32)

    def decode(self, indices: Any) -> Any:
        """The rows (..., D) that indices (..., parts) stand for. An index of -1 contributes zeros."""
        width = self._row_width()
        if is_dask_array(indices):
            from hostrt.vq.data.distributed import map_chunks

            check_indices(self._KIND, "indices", indices)
            check_width(self._KIND, "indices", indices.shape, self._parts)
            return map_chunks(self.decode, indices, (width,), np.float32)
        indices = code_numbers(self._KIND, "indices", indices)
        rows = as_rows(self._KIND, "indices", indices, self._parts)
        check_in_codebook(self._KIND, rows, self.num_codes)
        device = device_of(self._KIND, indices=rows)

        def decode_piece(piece: Any) -> Tensor:
            columns = run(narrowed, [resident(device, piece)])
            parts = (
                look_up_rows(as_float32(device, codes), take_columns(columns, part, 1).view(len(columns)))
                for part, codes in enumerate(self.codebooks_)
            )
            return self._combine(parts)

        return reshaped(map_rows(device, decode_piece, rows, (width,), np.float32), (*indices.shape[:-1], width))

    @abstractmethod
    def _code_width(self, row_width: int) -> int: ...

    @abstractmethod
    def _row_width(self) -> int: ...

    @abstractmethod
    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        """What makes, from the data, the rows that the next codebook is trained on."""

    @abstractmethod
    def _indices(self, rows: Tensor) -> Iterator[Tensor]:
        """The rows' indices into each codebook."""

    @abstractmethod
    def _combine(self, parts: Iterator[Tensor]) -> Tensor:
        """Rows, from their codes in each codebook."""

    def _encode(self, rows: Tensor) -> Tensor:
        result: Tensor = rows.device.empty((len(rows), self._parts), np.int32)
        for part, indices in enumerate(self._indices(rows)):
            copy_columns(indices, result, 1, result_first=part)
        return result

    def _fitted(self) -> Array:
        if not hasattr(self, "codebooks_"):
            raise NotFittedError(f"{self._KIND}: it is not fitted yet; call fit first")
        return self.codebooks_

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return storable(parameters_of(self)), {"codes": self._fitted()}

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.codebooks_ = stored_array(arrays, "codes", np.float32, (self._parts, self.num_codes, None))
        check_codebook_shape(self._KIND, "each codebook", self.codebooks_.shape[1:])


class ResidualQuantizer(_Quantizer):
    """Codebooks that each quantize what the stages before them left over. A row decodes to the sum of its codes."""

    _KIND = "ResidualQuantizer"

    def __init__(
        self,
        num_stages: int,
        num_codes: int = 256,
        *,
        max_iter: int = 50,
        tol: float = 1e-4,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.num_stages = integer(self._KIND, "num_stages", num_stages, 1, MAX_STAGES)
        super().__init__(self.num_stages, num_codes, max_iter, tol, verbose, random_state)

    def _code_width(self, row_width: int) -> int:
        return row_width

    def _row_width(self) -> int:
        return int(self._fitted().shape[2])

    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        return partial(_residual, trained)

    def _indices(self, rows: Tensor) -> Iterator[Tensor]:
        for codes in self.codebooks_:
            indices, rows = _subtract_nearest(rows, codes)
            yield indices

    def _combine(self, parts: Iterator[Tensor]) -> Tensor:
        return reduce(add_scaled, parts)


class ProductQuantizer(_Quantizer):
    """A codebook for each of `num_subspaces` equal groups of neighbouring columns."""

    _KIND = "ProductQuantizer"

    def __init__(
        self,
        num_subspaces: int,
        num_codes: int = 256,
        *,
        max_iter: int = 50,
        tol: float = 1e-4,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.num_subspaces = integer(self._KIND, "num_subspaces", num_subspaces, 1, MAX_CODE_DIM)
        super().__init__(self.num_subspaces, num_codes, max_iter, tol, verbose, random_state)

    def _code_width(self, row_width: int) -> int:
        if row_width % self._parts:
            raise ArgumentError(f"{self._KIND}: num_subspaces must divide the {row_width} columns, got {self._parts}")
        return row_width // self._parts

    def _row_width(self) -> int:
        return int(self._parts * self._fitted().shape[2])

    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        return partial(take_columns, first=len(trained) * width, columns=width)

    def _indices(self, rows: Tensor) -> Iterator[Tensor]:
        width = self.codebooks_.shape[2]
        for part, codes in enumerate(self.codebooks_):
            yield assign(take_columns(rows, part * width, width), codes)

    def _combine(self, parts: Iterator[Tensor]) -> Tensor:
        first = next(parts)
        rows, width = first.shape
        result: Tensor = first.device.empty((rows, self._parts * width))
        for part, codes in enumerate(chain([first], parts)):
            copy_columns(codes, result, width, result_first=part * width)
        return result


def _subtract_nearest(rows: Tensor, codes: Array) -> tuple[Tensor, Tensor]:
    codebook = as_float32(rows.device, codes)
    indices = assign(rows, codebook)
    return indices, add_scaled(rows, look_up_rows(codebook, indices), -1.0)


def _residual(codebooks: Sequence[Array], rows: Tensor) -> Tensor:
    for codes in codebooks:
        _, rows = _subtract_nearest(rows, codes)
    return rows
