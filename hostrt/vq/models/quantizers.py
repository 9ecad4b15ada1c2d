"""Quantizers that give each row several indices, one from each of several k-means codebooks."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, device_of, flag, integer
from hostrt.ops.batches import map_rows
from hostrt.ops.copy import as_float32
from hostrt.runtime import Tensor
from hostrt.vq.data.arguments import (
    MAX_CODE_DIM,
    MAX_CODES,
    as_rows,
    check_codebook_shape,
    check_integers,
    check_width,
    integers,
    is_dask_array,
    reals,
    reshaped,
)
from hostrt.vq.data.matrices import add_scaled, copy_columns, look_up_rows, take_columns
from hostrt.vq.data.offsets import with_offset
from hostrt.vq.data.shards import Prepare
from hostrt.vq.data.training_data import TrainingData
from hostrt.vq.models.estimator import Estimator, check_columns, fitted, in_both_words
from hostrt.vq.models.model import parameters_of, stored_array
from hostrt.vq.models.rows import apply_to_rows
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.compact import check_codes, check_model, compact_tensor, index_dtype
from hostrt.vq.nearest.decoding import Decoder, Decoders
from hostrt.vq.nearest.search import checked_request, search_by
from hostrt.vq.training.fitting import check_enough_rows, draw_seeds, fit_centers, storable

MAX_STAGES = 256
# Beside the quantizers and not in them, so that no pickle, copy or clone takes a device's memory along.
_KEPT: WeakKeyDictionary[Estimator, Decoders] = WeakKeyDictionary()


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
        with in_both_words(self, x, fitting=True):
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

    def encode(self, x: Any, dtype: DTypeLike = "int32", *, check_finite: bool = True) -> Any:
        """Indices (..., parts) for rows (..., D). One is -1 where the columns that it covers hold NaN or inf.

        `dtype` is any integer type that holds the indices, such as "uint8" for 256 codes. An unsigned one has no -1, so
        such rows are refused. In a Tensor they get the dtype's largest value instead, if that is not a code. If it is,
        the call waits for the device to tell. `check_finite=False` never refuses or waits, and gives that value.
        """
        decoder = self._decoders().centred
        dtype = index_dtype(self._KIND, dtype, decoder.num_codes)
        refuses = flag(self._KIND, "check_finite", check_finite) and dtype.kind == "u"
        check_columns(self, x)
        function = partial(
            _encode,
            self._KIND,
            partial(self._indices, decoder),
            decoder.parts,
            dtype,
            refuses and not (isinstance(x, Tensor) and np.iinfo(dtype).max >= decoder.num_codes),
        )
        if isinstance(x, Tensor):
            rows = decoder.centred(x.device, as_rows(self._KIND, "x", reals(self._KIND, "x", x), decoder.row_width))
            return function(rows).view((*x.shape[:-1], decoder.parts))
        return apply_to_rows(self._KIND, function, x, decoder.row_width, (decoder.parts,), dtype, decoder.offset)

    def decode(self, indices: Any) -> Any:
        """The rows (..., D) that indices (..., parts) of any integer dtype stand for. A -1 contributes zeros."""
        decoders = self._decoders()
        check_model(self._KIND, indices, self.codebooks_)
        return _decode(self._KIND, decoders.plain if isinstance(indices, Tensor) else decoders.centred, indices)

    def search(self, queries: Any, codes: Any, k: int, *, metric: str = "l2") -> Any:
        """`vq.search` over the rows that `codes` (rows, parts) decode to, which are never all decoded at once."""
        request, decoders = checked_request(self._KIND, k, metric), self._decoders()
        check_columns(self, queries)
        check_model(self._KIND, codes, self.codebooks_)
        return search_by(request, queries, codes, decoders.centred if metric == "l2" else decoders.plain)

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

    @staticmethod
    @abstractmethod
    def _indices(decoder: Decoder, rows: Tensor) -> Iterator[Tensor]:
        """The rows' indices into each codebook."""

    def _counts(self) -> tuple[int, int]:
        return self._num_parts(), integer(self._KIND, "num_codes", self.num_codes, 1, MAX_CODES)

    def _decoders(self) -> Decoders:
        codebooks, kept = self._fitted(), _KEPT.get(self)
        if kept is None or not kept.are_of(codebooks):
            kept = _KEPT[self] = Decoders(codebooks, self._row_width())
        return kept

    def _fitted(self) -> Array:
        return np.asarray(fitted(self, "codebooks_"))

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return storable(parameters_of(self)), {"codes": self._fitted()}

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.codebooks_ = stored_array(arrays, "codes", None, (*self._counts(), None))
        check_codebook_shape(self._KIND, "each codebook", self.codebooks_.shape[1:])


class ResidualQuantizer(_Quantizer):
    """Codebooks that each quantize what the stages before them left over. A row decodes to the sum of its codes."""

    __module__, _KIND = "hostrt.vq", "ResidualQuantizer"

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

    @staticmethod
    def _indices(decoder: Decoder, rows: Tensor) -> Iterator[Tensor]:
        for part in range(decoder.parts):
            indices, rows = _subtract_nearest(rows, decoder.codebook(rows.device, part))
            yield indices


class ProductQuantizer(_Quantizer):
    """A codebook for each of `num_subspaces` equal groups of neighbouring columns."""

    __module__, _KIND = "hostrt.vq", "ProductQuantizer"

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

    @staticmethod
    def _indices(decoder: Decoder, rows: Tensor) -> Iterator[Tensor]:
        for part in range(decoder.parts):
            columns = take_columns(rows, part * decoder.code_dim, decoder.code_dim)
            yield assign(columns, decoder.codebook(rows.device, part))


def _encode(
    operator: str,
    indices_of: Callable[[Tensor], Iterator[Tensor]],
    parts: int,
    dtype: np.dtype[Any],
    refuses_absent: bool,
    rows: Tensor,
) -> Tensor:
    result: Tensor = rows.device.empty((len(rows), parts), np.int32)
    for part, indices in enumerate(indices_of(rows)):
        copy_columns(indices, result, 1, result_first=part)
    return compact_tensor(operator, result, dtype, refuses_absent)


def _decode(operator: str, decoder: Decoder, indices: Any) -> Any:
    width, offset = decoder.row_width, decoder.offset
    if is_dask_array(indices):
        from hostrt.vq.data.distributed import map_chunks

        check_integers(operator, "indices", indices)
        check_width(operator, "indices", indices.shape, decoder.parts)
        dtype = np.float32 if offset is None else np.float64
        return map_chunks(partial(_decode, operator, decoder), indices, (width,), dtype)
    indices = integers(operator, "indices", indices)
    rows = as_rows(operator, "indices", indices, decoder.parts)
    check_codes(operator, "indices", rows, decoder.num_codes)
    device = device_of(operator, indices=rows)
    decoded = map_rows(device, partial(decoder.decode, device), rows, (width,), np.float32)
    decoded = reshaped(decoded, (*indices.shape[:-1], width))
    if offset is None:
        return decoded
    spanning = indices[..., : width // decoder.code_dim].astype(np.int64)
    return with_offset(decoded, offset, np.where(spanning < decoder.num_codes, spanning, -1))


def _subtract_nearest(rows: Tensor, codebook: Tensor) -> tuple[Tensor, Tensor]:
    indices = assign(rows, codebook)
    return indices, add_scaled(rows, look_up_rows(codebook, indices), -1.0)


def _residual(codebooks: Sequence[Array], rows: Tensor) -> Tensor:
    for codes in codebooks:
        _, rows = _subtract_nearest(rows, as_float32(rows.device, codes))
    return rows
