"""Quantizers that give each row several indices, one from each of several k-means codebooks."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, integer, real
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, check_codebook_shape, checked_codes
from hostrt.vq.estimator import check_columns, checked_data, draw_seeds, fitted, storable
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.model import stored_array
from hostrt.vq.quantizers.base import Quantizer
from hostrt.vq.quantizers.beams import MAX_BEAM_SIZE
from hostrt.vq.quantizers.codebook_codecs import ProductCodec, ResidualCodec
from hostrt.vq.quantizers.codec import is_same
from hostrt.vq.quantizers.stages import MAX_STAGES
from hostrt.vq.quantizers.training import ProductTraining, ResidualTraining, Training


@dataclass(eq=False, repr=False, kw_only=True)
class _CodebookQuantizer(Quantizer):
    """`codebooks_` is (parts, num_codes, width) once fitted."""

    _LIMITS: ClassVar[dict[str, int]]  # of the parameters that count the codebooks, and the codes in each

    # scikit-learn's `clone` needs parameters stored as they came, and `set_params` can change them before a fit.
    max_iter: int = 50
    tol: float = 1e-4
    verbose: bool = False
    random_state: Any = None

    def __post_init__(self) -> None:
        self._counts()

    @classmethod
    def from_codebooks(cls, codebooks: Any, **options: Any) -> Self:
        """A fitted model with a copy of these codebooks (parts, num_codes, width). `options` are the constructor's."""
        checked = cls._checked("codebooks", codebooks).copy()
        if not np.isfinite(checked).all():
            raise ArgumentError(f"{cls._KIND}: codebooks must be finite, got NaN or inf")
        model = cls(*checked.shape[:2], **options)
        model.codebooks_ = checked
        return model

    def fit(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Train each codebook with k-means, on anything that `KMeans.fit` takes. `y` is ignored."""
        parts, num_codes = self._counts()
        data = checked_data(self, self._KIND, x, sample_weight, "num_codes", num_codes)
        schedule = integer(self._KIND, "max_iter", self.max_iter, 1), real(self._KIND, "tol", self.tol, 0)
        seeds = draw_seeds(self._KIND, self.random_state, parts)
        codebooks = self._training(data, num_codes, seeds, *schedule, self.verbose).codebooks()
        check_columns(self, x, reset=True)
        self.codebooks_ = codebooks
        return self

    @abstractmethod
    def _training(self, data: TrainingData, num_codes: int, seeds: list[int], *options: Any) -> Training: ...

    @classmethod
    def _checked(cls, name: str, codebooks: Any) -> Array:
        return checked_codes(cls._KIND, name, codebooks, ", ".join([*cls._LIMITS, "width"]))

    def _counts(self) -> list[int]:
        return [integer(self._KIND, name, getattr(self, name), 1, most) for name, most in self._LIMITS.items()]

    def _changed_codebooks(self, kept: Any) -> Array | None:
        """None if they are those of the codec that was kept."""
        if kept and is_same(fitted(self, "codebooks_"), kept.codebooks):
            return None
        codebooks = self._fitted()
        return None if kept and is_same(codebooks, kept.codebooks) else codebooks

    def _fitted(self) -> Array:
        return self._checked("codebooks_", fitted(self, "codebooks_"))

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        codebooks = self._fitted()
        sizes = dict(zip(self._LIMITS, codebooks.shape, strict=False))
        return storable(self) | sizes, {"codes": codebooks}

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.codebooks_ = stored_array(arrays, "codes", None, (*self._counts(), None))
        check_codebook_shape(self._KIND, "each codebook", self.codebooks_.shape[1:])


@dataclass(eq=False, repr=False)
class ResidualQuantizer(_CodebookQuantizer):
    """Codebooks that each quantize what the stages before them left over. A row decodes to the sum of its codes.

    There are up to 256 stages. Each is a k-means fit of `num_codes` centers, whose `max_iter`, `tol`, `verbose` and
    `random_state` are as for KMeans. `fit` sets `codebooks_`, of shape (num_stages, num_codes, D).

    `fit` and `encode` keep each row's `beam_size` best sums from stage to stage, up to 64. More are slower, and leave
    less error. `encode` follows a change of `beam_size` at once. A beam compares distances in float32.
    """

    __module__, _KIND = "hostrt.vq", "ResidualQuantizer"
    _LIMITS: ClassVar[dict[str, int]] = {"num_stages": MAX_STAGES, "num_codes": MAX_CODES}

    num_stages: int
    num_codes: int = 256
    _: KW_ONLY
    beam_size: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._beam_size()

    def _beam_size(self) -> int:
        return integer(self._KIND, "beam_size", self.beam_size, 1, MAX_BEAM_SIZE)

    def _training(self, data: TrainingData, num_codes: int, seeds: list[int], *options: Any) -> Training:
        max_iter, tol, verbose = options
        shape = num_codes, data.code_dim
        return ResidualTraining(self._KIND, data, shape, seeds, max_iter, tol, verbose, self._beam_size())

    def _codec(self, kept: Any) -> ResidualCodec:
        beam_size = self._beam_size()
        codebooks = self._changed_codebooks(kept if kept and kept.beam_size == beam_size else None)
        return kept if codebooks is None else ResidualCodec(codebooks, beam_size)


@dataclass(eq=False, repr=False)
class ProductQuantizer(_CodebookQuantizer):
    """A codebook for each of `num_subspaces` equal groups of neighbouring columns.

    Each is a k-means fit of `num_codes` centers, whose `max_iter`, `tol`, `verbose` and `random_state` are as for
    KMeans. `fit` sets `codebooks_`, of shape (num_subspaces, num_codes, D / num_subspaces). A row's indices are those
    of `assign` in each subspace.
    """

    __module__, _KIND = "hostrt.vq", "ProductQuantizer"
    _LIMITS: ClassVar[dict[str, int]] = {"num_subspaces": MAX_CODE_DIM, "num_codes": MAX_CODES}

    num_subspaces: int
    num_codes: int = 256

    def _training(self, data: TrainingData, num_codes: int, seeds: list[int], *options: Any) -> Training:
        width, left_over = divmod(data.code_dim, len(seeds))
        if left_over:
            raise ArgumentError(
                f"{self._KIND}: num_subspaces must divide the {data.code_dim} columns, got {len(seeds)}"
            )
        return ProductTraining(self._KIND, data, (num_codes, width), seeds, *options)

    def _codec(self, kept: Any) -> ProductCodec:
        return kept if (codebooks := self._changed_codebooks(kept)) is None else ProductCodec(codebooks)
