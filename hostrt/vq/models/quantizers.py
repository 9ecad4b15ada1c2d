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
from hostrt.vq.data.matrices import add_scaled, copy_columns, look_up_rows, take_columns
from hostrt.vq.data.offsets import split_offset, with_offset
from hostrt.vq.data.shards import Prepare
from hostrt.vq.data.training_data import TrainingData
from hostrt.vq.models.estimator import Estimator, check_columns, fitted, in_both_words
from hostrt.vq.models.model import parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.training.fitting import check_enough_rows, draw_seeds, fit_centers, storable

MAX_STAGES = 256


class _Quantizer(Estimator):
    """`codebooks_` is (parts, num_codes, width) once fitted."""

    codebooks_: Array

    def __init__(self, num_codes: int, max_iter: int, tol: float, verbose: bool, random_state: Any) -> None:
        # scikit-learn's `clone` needs these stored as they came, and `set_params` can change them before a fit.
        self.num_codes, self.max_iter, self.tol = num_codes, max_iter, tol
        self.verbose, self.random_state = verbose, random_state
        self._counts()

    def fit(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Train each codebook with k-means, on anything that `KMeans.fit` takes. `y` is ignored."""
        parts, num_codes = self._counts()
        with in_both_words(self, x):
            data = TrainingData(self._KIND, x, sample_weight)
        check_enough_rows(self._KIND, "num_codes", num_codes, data.rows)
        shape, (offset, needs_float64) = (num_codes, self._code_width(data.code_dim, parts)), data.centring()
        codebooks: list[Array] = []
        for part, seed in enumerate(draw_seeds(self._KIND, self.random_state, parts), 1):
            shards = data.shards(self._next_input(tuple(codebooks), shape[1]), offset)
            title = f"codebook {part} of {parts}" if self.verbose else None
            best = fit_centers(self._KIND, shards, shape, [seed], max_iter=self.max_iter, tol=self.tol, title=title)
            codebooks.append(best.centers)
        stacked = np.stack(codebooks, dtype=np.float64)
        if offset is not None:
            stacked[: len(offset) // shape[1]] += offset.reshape(-1, 1, shape[1])
        check_columns(self, x, reset=True)
        self.codebooks_ = stacked.astype(np.float64 if needs_float64 else np.float32)
        return self

    @property
    def n_features_in_(self) -> int:
        return self._row_width()

    def encode(self, x: Any) -> Any:
        """Indices (..., parts) for rows (..., D). One is -1 where the columns that it covers hold NaN or inf."""
        codebooks, offset = self._centred()
        check_columns(self, x)
        function = partial(self._encode, codebooks)
        return apply_to_rows(self._KIND, function, x, self._row_width(), (len(codebooks),), np.int32, offset)

    def decode(self, indices: Any) -> Any:
        """The rows (..., D) that indices (..., parts) stand for. An index of -1 contributes zeros."""
        width, (codebooks, offset) = self._row_width(), self._centred()
        if isinstance(indices, Tensor):
            codebooks, offset = np.asarray(self.codebooks_, np.float32), None
        if is_dask_array(indices):
            from hostrt.vq.data.distributed import map_chunks

            check_indices(self._KIND, "indices", indices)
            check_width(self._KIND, "indices", indices.shape, len(codebooks))
            return map_chunks(self.decode, indices, (width,), np.float32 if offset is None else np.float64)
        indices = code_numbers(self._KIND, "indices", indices)
        rows = as_rows(self._KIND, "indices", indices, len(codebooks))
        check_in_codebook(self._KIND, rows, codebooks.shape[1])
        device = device_of(self._KIND, indices=rows)

        def decode_piece(piece: Any) -> Tensor:
            columns = run(narrowed, [resident(device, piece)])
            parts = (
                look_up_rows(as_float32(device, codes), take_columns(columns, part, 1).view(len(columns)))
                for part, codes in enumerate(codebooks)
            )
            return self._combine(parts)

        decoded = reshaped(map_rows(device, decode_piece, rows, (width,), np.float32), (*indices.shape[:-1], width))
        return decoded if offset is None else with_offset(decoded, offset, indices[..., : width // codebooks.shape[2]])

    @abstractmethod
    def _num_parts(self) -> int:
        """How many codebooks a fit makes, checked."""

    @abstractmethod
    def _code_width(self, row_width: int, parts: int) -> int: ...

    @abstractmethod
    def _row_width(self) -> int: ...

    @abstractmethod
    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        """What makes, from the data, the rows that the next codebook is trained on."""

    @abstractmethod
    def _indices(self, codebooks: Array, rows: Tensor) -> Iterator[Tensor]:
        """The rows' indices into each codebook."""

    @abstractmethod
    def _combine(self, parts: Iterator[Tensor]) -> Tensor:
        """Rows, from their codes in each codebook."""

    def _counts(self) -> tuple[int, int]:
        return self._num_parts(), integer(self._KIND, "num_codes", self.num_codes, 1, MAX_CODES)

    def _centred(self) -> tuple[Array, Array | None]:
        """The codebooks as float32, and the offset that was taken off those that together span a row."""
        codebooks = np.array(self._fitted())
        spanning = self._row_width() // codebooks.shape[2]
        side_by_side, offset = split_offset(np.hstack(list(codebooks[:spanning])))
        codebooks[:spanning] = np.hsplit(side_by_side, spanning)
        return np.asarray(codebooks, np.float32), offset

    def _encode(self, codebooks: Array, rows: Tensor) -> Tensor:
        result: Tensor = rows.device.empty((len(rows), len(codebooks)), np.int32)
        for part, indices in enumerate(self._indices(codebooks, rows)):
            copy_columns(indices, result, 1, result_first=part)
        return result

    def _fitted(self) -> Array:
        return np.asarray(fitted(self, "codebooks_"))

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return storable(parameters_of(self)), {"codes": self._fitted()}

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.codebooks_ = stored_array(arrays, "codes", None, (*self._counts(), None))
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
        self.num_stages = num_stages
        super().__init__(num_codes, max_iter, tol, verbose, random_state)

    def _num_parts(self) -> int:
        return integer(self._KIND, "num_stages", self.num_stages, 1, MAX_STAGES)

    def _code_width(self, row_width: int, parts: int) -> int:
        return row_width

    def _row_width(self) -> int:
        return int(self._fitted().shape[2])

    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        return partial(_residual, trained)

    def _indices(self, codebooks: Array, rows: Tensor) -> Iterator[Tensor]:
        for codes in codebooks:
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
        self.num_subspaces = num_subspaces
        super().__init__(num_codes, max_iter, tol, verbose, random_state)

    def _num_parts(self) -> int:
        return integer(self._KIND, "num_subspaces", self.num_subspaces, 1, MAX_CODE_DIM)

    def _code_width(self, row_width: int, parts: int) -> int:
        if row_width % parts:
            raise ArgumentError(f"{self._KIND}: num_subspaces must divide the {row_width} columns, got {parts}")
        return row_width // parts

    def _row_width(self) -> int:
        return int(len(self._fitted()) * self._fitted().shape[2])

    def _next_input(self, trained: Sequence[Array], width: int) -> Prepare:
        return partial(take_columns, first=len(trained) * width, columns=width)

    def _indices(self, codebooks: Array, rows: Tensor) -> Iterator[Tensor]:
        width = codebooks.shape[2]
        for part, codes in enumerate(codebooks):
            yield assign(take_columns(rows, part * width, width), codes)

    def _combine(self, parts: Iterator[Tensor]) -> Tensor:
        first = next(parts)
        rows, width = first.shape
        result: Tensor = first.device.empty((rows, self._row_width()))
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
