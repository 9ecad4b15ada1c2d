"""Quantizers that give each row several indices, one from each of several k-means codebooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.operators.arguments import Array, Operand, flag, integer
from hostrt.operators.transfers import as_float32, resident
from hostrt.operators.untraced import map_parts
from hostrt.ops import stack
from hostrt.runtime import Tensor, default_device
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, check_codebook_shape, check_shape, checked_codes, integers
from hostrt.vq.estimator import Estimator, check_columns, checked_data, draw_seeds, fitted, storable
from hostrt.vq.frames import FLOAT64_ROUNDING, Frame, is_wide
from hostrt.vq.kmeans.clustering import NEGLIGIBLE, fit_data, rounding_of
from hostrt.vq.kmeans.lloyd import fit_centers
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.model import stored_array
from hostrt.vq.nearest.assign import assign
from hostrt.vq.nearest.compact import check_codes, check_model, compact_tensor, index_dtype
from hostrt.vq.nearest.decoding import Decoder
from hostrt.vq.nearest.search import checked_request, search_by
from hostrt.vq.quantizers.stages import MAX_STAGES, by_stage, less_codes
from hostrt.vq.rows import apply_to_rows

# Beside the quantizers and not in them, so that no pickle, copy or clone takes a device's memory along.
_KEPT: WeakKeyDictionary[Estimator, Decoder] = WeakKeyDictionary()


@dataclass(eq=False, repr=False, kw_only=True)
class _Quantizer(Estimator):
    """`codebooks_` is (parts, num_codes, width) once fitted. Codes narrower than a row lie side by side in it."""

    _LIMITS: ClassVar[dict[str, int]]  # of the parameters that count the codebooks, and the codes in each
    _SPLITS_ROWS: ClassVar[bool]

    # scikit-learn's `clone` needs parameters stored as they came, and `set_params` can change them before a fit.
    max_iter: int = 50
    tol: float = 1e-4
    verbose: bool = False
    random_state: Any = None

    def __post_init__(self) -> None:
        self._counts()

    def fit(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Train each codebook with k-means, on anything that `KMeans.fit` takes. `y` is ignored."""
        parts, num_codes = self._counts()
        data = checked_data(self, self._KIND, x, sample_weight, "num_codes", num_codes)
        width, left_over = divmod(data.code_dim, parts if self._SPLITS_ROWS else 1)
        if left_over:
            raise ArgumentError(f"{self._KIND}: num_subspaces must divide the {data.code_dim} columns, got {parts}")
        codebooks = self._train(data, parts, (num_codes, width))
        check_columns(self, x, reset=True)
        self.codebooks_ = np.stack(codebooks)
        return self

    @property
    def n_features_in_(self) -> int:
        parts, _, width = self._fitted().shape
        return int(parts * width if self._SPLITS_ROWS else width)

    def encode(self, x: Any, dtype: DTypeLike = "int32", *, check_finite: bool = True) -> Any:
        """Indices (..., parts) for rows (..., D). One is -1 where the columns that it covers hold NaN or inf.

        `dtype` is any integer type that holds the indices, such as "uint8" for 256 codes. An unsigned one has no -1, so
        such rows are refused. In a Tensor they get the dtype's largest value instead, if that is not a code. If it is,
        the call waits for the device to tell. `check_finite=False` never refuses or waits, and gives that value.
        """
        decoder = self._decoder()
        dtype = index_dtype(self._KIND, dtype, decoder.num_codes)
        refuses = flag(self._KIND, "check_finite", check_finite) and dtype.kind == "u"
        check_columns(self, x)
        refuses = refuses and not (isinstance(x, Tensor) and np.iinfo(dtype).max >= decoder.num_codes)
        function = partial(_encode, self._KIND, decoder, dtype, refuses)
        return apply_to_rows(self._KIND, function, x, decoder.row_width, (decoder.parts,), dtype)

    def decode(self, indices: Any) -> Any:
        """The rows (..., D) that indices (..., parts) of any integer dtype stand for. A -1 contributes zeros."""
        decoder = self._decoder()
        check_model(self._KIND, indices, decoder.codebooks)
        indices = integers(self._KIND, "indices", indices)
        check_shape(self._KIND, "indices", indices, decoder.parts)
        decoder = decoder.for_tensors(may_centre=False, is_result=True) if isinstance(indices, Tensor) else decoder
        function, width = partial(_decode, self._KIND, decoder), decoder.row_width
        words = max(decoder.parts, width * decoder.dtype.itemsize // 4)
        return map_parts(f"{self._KIND}: indices", function, indices, [((width,), decoder.dtype)], width=words)

    def search(self, queries: Any, codes: Any, k: int, *, metric: str = "l2") -> Any:
        """`vq.search` over the rows that `codes` (rows, parts) decode to, which are never all decoded at once."""
        request, decoder = checked_request(self._KIND, k, metric), self._decoder()
        check_columns(self, queries)
        check_model(self._KIND, codes, decoder.codebooks)
        return search_by(request, queries, codes, decoder)

    def _train(self, data: TrainingData, parts: int, shape: tuple[int, int]) -> list[Array]:
        """Each codebook's input is made from rounded Tensors until rounding matters, and then from float64 arrays."""
        frame, codebooks, rounding = data.frame(), list[Array](), 0.0
        framed: list[Array] | None = [] if frame.is_plain or not data.is_wide else None
        for part, seed in enumerate(draw_seeds(self._KIND, self.random_state, parts)):
            title = f"codebook {part + 1} of {parts}" if self.verbose else None
            options: dict[str, Any] = {"max_iter": self.max_iter, "tol": self.tol, "title": title}
            if framed is not None:
                shards = data.shards(partial(_next_input, tuple(framed), shape[1]), frame)
                found = fit_centers(self._KIND, shards, shape, [seed], **options)
                if np.count_nonzero(found.sizes) < shape[0] and not part:
                    data.check_weights(self._KIND)
                rounding = max(rounding, rounding_of(found))
                if not data.is_wide or rounding <= NEGLIGIBLE * found.inertia:
                    # The codebooks that together span a row take the offset.
                    own = None if frame.offset is None else frame.offset[part * shape[1] :][: shape[1]]
                    own_frame = Frame(own if own is not None and len(own) else None, frame.exponent)
                    framed.append(found.centers)
                    codebooks.append(own_frame.restored(found.centers).astype(np.float32))
                    continue
            framed, inputs = None, data.mapped(partial(_next_input, tuple(codebooks), shape[1]), shape[1])
            is_residual = codebooks and shape[1] == data.code_dim
            noise = 4 * FLOAT64_ROUNDING * float(np.abs(codebooks[0]).max()) if is_residual else 0.0
            codebooks.append(fit_data(self._KIND, inputs, shape[0], [seed], noise=noise, **options).centers)
        return codebooks

    def _counts(self) -> list[int]:
        return [integer(self._KIND, name, getattr(self, name), 1, most) for name, most in self._LIMITS.items()]

    def _decoder(self) -> Decoder:
        kept, codebooks = _KEPT.get(self), fitted(self, "codebooks_")
        if kept is None or not (isinstance(codebooks, np.ndarray) and kept.is_of(codebooks)):
            codebooks = self._fitted()
            if kept is None or not kept.is_of(codebooks):
                kept = _KEPT[self] = Decoder(codebooks, self.n_features_in_)
        return kept

    def _fitted(self) -> Array:
        axes = ", ".join([*self._LIMITS, "width"])
        return checked_codes(self._KIND, "codebooks_", fitted(self, "codebooks_"), axes)

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        codebooks = self._fitted()
        sizes = dict(zip(self._LIMITS, codebooks.shape, strict=False))
        return storable(self) | sizes, {"codes": codebooks}

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.codebooks_ = stored_array(arrays, "codes", None, (*self._counts(), None))
        check_codebook_shape(self._KIND, "each codebook", self.codebooks_.shape[1:])


@dataclass(eq=False, repr=False)
class ResidualQuantizer(_Quantizer):
    """Codebooks that each quantize what the stages before them left over. A row decodes to the sum of its codes."""

    __module__, _KIND, _SPLITS_ROWS = "hostrt.vq", "ResidualQuantizer", False
    _LIMITS: ClassVar[dict[str, int]] = {"num_stages": MAX_STAGES, "num_codes": MAX_CODES}

    num_stages: int
    num_codes: int = 256


@dataclass(eq=False, repr=False)
class ProductQuantizer(_Quantizer):
    """A codebook for each of `num_subspaces` equal groups of neighbouring columns."""

    __module__, _KIND, _SPLITS_ROWS = "hostrt.vq", "ProductQuantizer", True
    _LIMITS: ClassVar[dict[str, int]] = {"num_subspaces": MAX_CODE_DIM, "num_codes": MAX_CODES}

    num_subspaces: int
    num_codes: int = 256


def _encode(name: str, decoder: Decoder, dtype: np.dtype[Any], refuses_absent: bool, rows: Operand) -> Tensor:
    device = default_device()
    if isinstance(rows, Tensor):
        decoder = decoder.for_tensors(may_centre=True)
        rows = decoder.centred(rows)
    if decoder.is_wide or is_wide(rows):
        found = _indices(list(decoder.codebooks), np.asarray(rows, np.float64))
        return compact_tensor(name, resident(device, np.stack(found, axis=1)), dtype, refuses_absent)
    codebooks = [decoder.codebook(device, part) for part in range(decoder.parts)]
    return compact_tensor(name, _side_by_side(codebooks, as_float32(device, rows)), dtype, refuses_absent)


@operator
def _side_by_side(codebooks: list[Tensor], rows: Tensor) -> Any:
    return stack(_indices(codebooks, rows), axis=1)


def _decode(name: str, decoder: Decoder, indices: Operand) -> Operand:
    check_codes(name, "indices", indices, decoder.num_codes)
    if not isinstance(indices, Tensor):
        return decoder.rows(indices)
    return decoder.rows(indices.numpy()) if decoder.is_wide else decoder.decode(indices.device, indices)


def _indices(codebooks: Sequence[Operand], rows: Operand) -> list[Any]:
    """The rows' indices into each codebook. All are float32 Tensors, or the rows are a float64 array."""
    if (width := codebooks[0].shape[1]) == rows.shape[1]:
        return _stages(codebooks, rows)[0]
    return [assign(_columns(part, width, rows), codes) for part, codes in enumerate(codebooks)]


def _next_input(trained: Sequence[Array], width: int, rows: Operand) -> Any:
    """From a Tensor or a float64 array of the data, the rows that the next codebook is trained on."""
    if width < rows.shape[1]:
        return _columns(len(trained), width, rows)
    if not trained:
        return rows
    codebooks = [as_float32(rows.device, each) for each in trained] if isinstance(rows, Tensor) else trained
    found, last = _stages(codebooks, rows)
    return less_codes(last, codebooks[-1], found[-1])


def _columns(part: int, width: int, rows: Operand) -> Operand:
    columns = rows[:, part * width : (part + 1) * width]
    return columns.copy() if isinstance(columns, Tensor) else columns


def _stages(codebooks: Sequence[Operand], rows: Operand) -> tuple[list[Any], Operand]:
    return by_stage(rows, len(codebooks), lambda stage, own: (assign(own, codebooks[stage]), codebooks[stage]))
