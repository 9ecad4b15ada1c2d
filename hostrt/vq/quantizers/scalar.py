"""A quantizer with no codebook, which rounds each value of a randomly rotated row."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array, integer
from hostrt.vq.arguments import checked_codes, reals
from hostrt.vq.estimator import check_columns, checked_data, draw_seeds, fitted, storable
from hostrt.vq.frames import sample_positions
from hostrt.vq.kmeans.costs import variance
from hostrt.vq.kmeans.shards import added
from hostrt.vq.kmeans.sums import ClusterSums
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.model import stored_array
from hostrt.vq.quantizers.base import Quantizer, codec_of
from hostrt.vq.quantizers.codec import is_same
from hostrt.vq.quantizers.samples import with_sample
from hostrt.vq.quantizers.scalar_codec import MAX_BITS, ScalarCodec

# Rows whose magnitude is within this power of two need no scaling for float32.
PLAIN_EXPONENT, MAX_EXPONENT = 80, 1100
# Rounding to float32 may move the rows by this share of their spread, which is 1% of what 8 bits do.
ROUNDING = 1e-4
# The mean gives way to the medians if most rows are this many times farther from it.
PULLED = 1.5


@dataclass(eq=False, repr=False)
class ScalarQuantizer(Quantizer):
    """`bits` for each column, from 1 to 8, after centring and a random rotation, and a float32 scale for each row.

    A code has 4 + ceil(D * bits / 8) bytes. The rotation spreads every row evenly over the columns, so the same levels
    suit them all. It is a D x D matrix, so encoding, decoding and searching each take D**2 multiplications a row. The
    scale is the one that leaves the least error. Distances to such rows order them almost as RaBitQ's estimate does,
    but are smaller by about the error.

    `fit` sets `mean_`, `rotation_`, `bits_` and `exponent_`. If a few far rows would pull the mean away from all the
    others, `mean_` holds the columns' medians instead.

    A row with NaN or inf gets a code that decodes to zeros and is never found. So does a row of a Tensor with a value
    beyond 3e35, which in an array is refused. Where float32 would lose too much, `mean_` and the decoded rows are
    float64, and Tensors pass through the host. That includes float32 data below 1e-24 or above 1e24.
    """

    __module__, _KIND = "hostrt.vq", "ScalarQuantizer"

    bits: int = 8
    _: KW_ONLY
    random_state: Any = None

    def __post_init__(self) -> None:
        integer(self._KIND, "bits", self.bits, 1, MAX_BITS)

    def fit(self, x: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Set `mean_` and `rotation_`, from anything that `KMeans.fit` takes. `y` is ignored."""
        bits = integer(self._KIND, "bits", self.bits, 1, MAX_BITS)
        data = checked_data(self, self._KIND, x, sample_weight, "1", 1)
        (seed,), (mean, exponent) = draw_seeds(self._KIND, self.random_state, 1), _center(self._KIND, data)
        rotation = _random_rotation(data.code_dim, seed)
        check_columns(self, x, reset=True)
        self.mean_, self.rotation_, self.bits_, self.exponent_ = mean, rotation, bits, exponent
        return self

    def _codec(self, kept: Any) -> ScalarCodec:
        mean, rotation, bits, exponent = (fitted(self, name) for name in ("mean_", "rotation_", "bits_", "exponent_"))
        is_kept = kept and (bits, exponent) == (kept.bits, kept.exponent)
        if is_kept and is_same(mean, kept.mean) and is_same(rotation, kept.rotation):
            return kept  # type: ignore[no-any-return]
        rotation = checked_codes(self._KIND, "rotation_", rotation, "D, D").astype(np.float32)
        if len(rotation) != rotation.shape[1]:
            raise ArgumentError(f"{self._KIND}: rotation_ must have shape (D, D), got {rotation.shape}")
        mean = checked_codes(
            self._KIND, "mean_", np.asarray(reals(self._KIND, "mean_", mean, rotation.shape[1:]))[None]
        )
        bits = integer(self._KIND, "bits_", bits, 1, MAX_BITS)
        exponent = integer(self._KIND, "exponent_", exponent, -MAX_EXPONENT, MAX_EXPONENT)
        return ScalarCodec(mean[0].astype(np.float64) if exponent else mean[0], rotation, bits, exponent)

    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        codec: Any = codec_of(self)
        arrays = {"mean": codec.mean, "rotation": codec.rotation, "exponent": np.array(codec.exponent, np.int16)}
        return storable(self) | {"bits": codec.bits}, arrays

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        self.mean_, self.bits_ = stored_array(arrays, "mean", None, (None,)), self.bits
        self.rotation_ = stored_array(arrays, "rotation", np.float32, 2 * self.mean_.shape)
        self.exponent_ = int(stored_array(arrays, "exponent", np.int16, ()))
        codec_of(self)


def _center(name: str, data: TrainingData) -> tuple[Array, int]:
    """The point that rows are coded from, as float64 only if float32 would not do, and their scale about it."""
    frame = data.frame()
    shards = data.shards(None, frame)
    spread = variance(name, shards) ** 0.5  # which refuses rows that are not finite
    center = shards.reduce(ClusterSums.of, added).means()[0][0]
    sample = with_sample(shards, sample_positions(data.rows), _weighty)
    if len(sample):
        # A few far rows would pull the mean away from all the others, and spoil their codes.
        medians = np.median(sample, axis=0)
        spread, from_medians = (np.median(np.linalg.norm(sample - each, axis=1)) for each in (center, medians))
        if spread > PULLED * from_medians:
            center, spread = medians, from_medians
        spread /= data.code_dim**0.5
    center, exponent = frame.restored(center), frame.exponent if abs(frame.exponent) > PLAIN_EXPONENT else 0
    is_coarse = data.is_wide and 2.0**-24 * np.abs(center).max() > ROUNDING * np.ldexp(spread, frame.exponent)
    is_wide = exponent or is_coarse or np.abs(center).max() > 2.0**PLAIN_EXPONENT
    return center if is_wide else center.astype(np.float32), exponent


def _weighty(rows: Array, weights: Array | None) -> Array:
    return np.asarray(rows if weights is None else rows[weights > 0], np.float64)


def _random_rotation(code_dim: int, seed: int) -> Array:
    """Any orthogonal matrix is as likely as any other."""
    orthogonal, triangle = np.linalg.qr(np.random.default_rng(seed).standard_normal((code_dim, code_dim)))
    return np.asarray(orthogonal * np.where(np.diag(triangle) < 0, -1, 1), np.float32)
