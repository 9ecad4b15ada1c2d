"""Training the codebooks of a product or a residual quantizer.

Each codebook's input is made from rounded Tensors until rounding matters, and then from float64 arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hostrt.operators.arguments import Array, Operand
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Tensor
from hostrt.vq.frames import FLOAT64_ROUNDING, Frame
from hostrt.vq.kmeans.clustering import NEGLIGIBLE, fit_data, rounding_of
from hostrt.vq.kmeans.iterations import Clustering
from hostrt.vq.kmeans.lloyd import fit_centers
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.quantizers.axes import ITERATIONS_PER_STEP, fit_on_axes, sample_size
from hostrt.vq.quantizers.beams import gain_for, joined, residuals
from hostrt.vq.quantizers.subspaces import Options, columns_of, fit_subspaces

# A stage learns from what this many of each beam's sums leave, at most.
MAX_TRAINED_SUMS = 8


@dataclass
class Training:
    """Plain k-means for each codebook, of the `shape` (codes, width), with one seed for each."""

    name: str
    data: TrainingData
    shape: tuple[int, int]
    seeds: list[int]
    max_iter: int
    tol: float
    verbose: bool

    @cached_property
    def frame(self) -> Frame:
        return self.data.frame()

    def codebooks(self) -> Array:
        data, frame, (num_codes, width) = self.data, self.frame, self.shape
        codebooks, rounding = list[Array](), 0.0
        framed: list[Array] | None = [] if frame.is_plain or not data.is_wide else None
        for part in range(len(self.seeds)):
            if framed is not None:
                found = self.fit_rounded(tuple(framed))
                if np.count_nonzero(found.sizes) < num_codes and not part:
                    data.check_weights(self.name)
                rounding = max(rounding, rounding_of(found))
                if not data.is_wide or rounding <= NEGLIGIBLE * found.inertia:
                    # The codebooks that together span a row take the offset.
                    own = None if frame.offset is None else frame.offset[part * width :][:width]
                    own_frame = Frame(own if own is not None and len(own) else None, frame.exponent)
                    framed.append(found.centers)
                    codebooks.append(own_frame.restored(found.centers).astype(np.float32))
                    continue
            framed, inputs = None, data.mapped(self.next_input(tuple(codebooks)), width)
            codebooks.append(self.fit_exactly(tuple(codebooks), inputs).centers)
        return np.stack(codebooks)

    def next_input(self, trained: Sequence[Array]) -> Callable[[Any], Any]:
        """Turns a Tensor or a float64 array of the data into the rows that the next codebook is trained on."""
        return partial(columns_of, len(trained), self.shape[1])

    def fit_rounded(self, trained: Sequence[Array], **start: Any) -> Clustering:
        """The next codebook, in the frame."""
        shards, part = self.data.shards(self.next_input(trained), self.frame), len(trained)
        return fit_centers(self.name, shards, self.shape, [self.seeds[part]], **self.options(part)._asdict(), **start)

    def fit_exactly(self, trained: Sequence[Array], inputs: TrainingData, **start: Any) -> Clustering:
        part = len(trained)
        return fit_data(self.name, inputs, self.shape[0], [self.seeds[part]], **self.options(part)._asdict(), **start)

    def options(self, part: int | None = None) -> Options:
        title = "codebooks" if part is None else f"codebook {part + 1} of {len(self.seeds)}"
        return Options(self.max_iter, self.tol, title if self.verbose else None)


class ProductTraining(Training):
    """Narrow subspaces are fitted together."""

    init = "k-means++"

    def fit_rounded(self, trained: Sequence[Array], **start: Any) -> Clustering:
        return self._together[len(trained)] if self._together else super().fit_rounded(trained, init=self.init, **start)

    @cached_property
    def _together(self) -> list[Clustering] | None:
        shards, shape = self.data.shards(None, self.frame), (len(self.seeds), *self.shape)
        return fit_subspaces(self.name, shards, shape, self.seeds, self.options(), self.init)


@dataclass
class ResidualTraining(Training):
    """Each stage starts from a fit on a growing number of principal axes."""

    beam_size: int

    def next_input(self, trained: Sequence[Array]) -> Callable[[Any], Any]:
        return partial(_best_residuals, trained, self.beam_size)

    def fit_rounded(self, trained: Sequence[Array], **start: Any) -> Clustering:
        part, shards = len(trained), self.data.shards(None, self.frame)
        expand = partial(_residuals, trained, self.beam_size, MAX_TRAINED_SUMS) if trained else None
        on_axes = partial(fit_on_axes, self.name, shards, expand, self.shape, self.seeds[part])
        # The other sums of a beam are more to learn from. They count for more than rows outside a sample, if few.
        sums = min(self.beam_size, MAX_TRAINED_SUMS) if trained else 1
        if sums > 1 and self.data.rows <= sums * sample_size(self.data.rows, self.shape):
            return on_axes(self.options(part)) or super().fit_rounded(trained)
        return self._best_start(part, partial(super().fit_rounded, trained), on_axes, Frame())

    def fit_exactly(self, trained: Sequence[Array], inputs: TrainingData, **start: Any) -> Clustering:
        part, frame = len(trained), inputs.frame()
        noise = 4 * FLOAT64_ROUNDING * float(np.abs(trained[0]).max()) if trained else 0.0
        on_axes = partial(fit_on_axes, self.name, inputs.shards(None, frame), None, self.shape, self.seeds[part])
        return self._best_start(part, partial(super().fit_exactly, trained, inputs, noise=noise), on_axes, frame)

    def _best_start(self, part: int, fit: Callable[..., Clustering], on_axes: Any, frame: Frame) -> Clustering:
        """The rows themselves may have clusters, which k-means++ is better at finding. So the first stage tries it."""
        plain = None if part else fit()
        if plain and not self._lonely(plain).any():
            return plain
        if not (start := on_axes(Options(min(ITERATIONS_PER_STEP, self.max_iter), 0.0, None))):
            return plain or fit()
        found = fit(init=start.centers if frame.is_plain else frame.restored(start.centers))
        return found if not plain or self._expected_error(found) < self._expected_error(plain) else plain

    def _lonely(self, found: Clustering) -> Array:
        """The weight of each cluster that has about one row, or else zero."""
        return np.where(found.sizes < 1.5 * found.sizes.sum() / self.data.rows, found.sizes, 0)

    def _expected_error(self, found: Clustering) -> float:
        """A row that has a code to itself stands for new rows that find none near them."""
        with np.errstate(all="ignore"):
            centred = found.centers - found.sizes @ found.centers / found.sizes.sum()
            return float(found.inertia + self._lonely(found) @ np.square(centred).sum(axis=1))


def _residuals(trained: Sequence[Array], beam_size: int, sums: int, rows: Operand) -> Iterator[Any]:
    codebooks = [as_float32(rows.device, each) for each in trained] if isinstance(rows, Tensor) else trained
    return (each[:, :sums] for each in residuals(codebooks, rows, beam_size, gain_for(trained)))


def _best_residuals(trained: Sequence[Array], beam_size: int, rows: Operand) -> Any:
    if not trained:
        return rows
    parts = [each[:, 0] for each in _residuals(trained, beam_size, 1, rows)]
    return joined([each.copy() for each in parts] if beam_size > 1 else parts)
