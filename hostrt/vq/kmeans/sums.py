"""Sums without rounding, which are the same in any order, and so however the rows are split."""

import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import round_up, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.batches import batch_bytes
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.vq.kmeans.shards import Shard
from hostrt.vq.statistics import sort_rows

# The words of each sum in shaders/ml/vq/kmeans/exact_sums.slang, and the power of two that the first one counts.
WORDS, LOWEST_EXPONENT = 11, -166
# Runs of rows with no labels take turns among this many sums, so that few threads wait for the same word.
TURNS = 64


class ClusterSums:
    """The weighted sum and the weight of each cluster's rows, on the host. `a + b` merges two.

    `words` has a matrix for each word of the device's sums, unless that is all zeros, as most are.
    """

    def __init__(self, num_codes: int, code_dim: int) -> None:
        self.num_codes, self.code_dim, self.words = num_codes, code_dim, dict[int, Array]()

    @classmethod
    def of(cls, shard: Shard, labels: Tensor | None = None, num_codes: int = 1) -> "ClusterSums":
        """Without labels, all the rows are one cluster."""
        sums, device = cls(num_codes, shard.rows.shape[1]), shard.rows.device
        for codes in code_blocks(device.info, TURNS if labels is None else num_codes, sums.code_dim):
            block = added_rows([(shard, labels)], num_codes, codes).numpy()
            if labels is None:
                return sums._with_carries(dict(enumerate(block.sum(axis=0, dtype=np.int64)[:, None])))
            for word in np.flatnonzero(np.any(block.any(axis=0), axis=1)).tolist():
                sums.words.setdefault(word, np.zeros((num_codes, block.shape[2]), np.int32))[codes] = block[:, word]
        return sums

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        words: dict[int, Any] = {word: each.astype(np.int64) for word, each in self.words.items()}
        return self._with_carries(words | {word: words.get(word, 0) + each for word, each in other.words.items()})

    def block(self, device: Device, codes: slice) -> Tensor:
        """Some clusters' sums, as the device holds them."""
        block = np.zeros(sums_shape(codes.stop - codes.start, self.code_dim), np.int32)
        for word, values in self.words.items():
            block[:, word] = values[codes]
        return device.tensor(block)

    def means(self) -> tuple[Array, Array]:
        """Each cluster's mean and weight, in float64. One with no weight has zeros."""
        totals = np.zeros((self.num_codes, self.code_dim + 1))
        for word, values in sorted(self.words.items()):
            totals += values[:, : self.code_dim + 1] * 2.0 ** (32 * word + LOWEST_EXPONENT)
        return totals[:, :-1] / np.where(totals[:, -1:] > 0, totals[:, -1:], 1), totals[:, -1]

    def _with_carries(self, words: dict[int, Any]) -> "ClusterSums":
        """The sums of these wider words, in the very words that a device would have reached."""
        sums, carry = ClusterSums(self.num_codes, self.code_dim), np.zeros((), np.int64)
        for word in range(WORDS):
            total, carry = carry + words.get(word, 0), np.zeros((), np.int64)
            if total.any():
                sums.words[word] = total.astype(np.int32)
                carry = (total - sums.words[word]) >> 32
        return sums


def added_rows(labelled: Sequence[tuple[Shard, Tensor | None]], num_codes: int, codes: slice) -> Tensor:
    """Some clusters' sums over shards of one device. Rows with no labels take turns among those clusters."""
    rows = labelled[0][0].rows
    sums: Tensor = rows.device.zeros(sums_shape(codes.stop - codes.start, rows.shape[1]), np.int32)
    for shard, labels in labelled:
        _add_rows(sums, shard.rows, shard.weights, labels, num_codes, codes.start)
    return sums


@operator
def _add_rows(
    sums: Tensor, x: Tensor, weights: Tensor | None, labels: Tensor | None, num_codes: int, first_code: int
) -> None:
    pairs = x.device.empty(1, np.int32) if labels is None else sort_rows(labels, num_codes)
    given = {"pairs": pairs, "labelled": labels is not None, "first_code": first_code}
    builtin("vq_add_rows")(x=x, sums=sums, **given, **Shard(x, weights).weighting())


def sums_shape(num_codes: int, code_dim: int) -> tuple[int, int, int]:
    return num_codes, WORDS, round_up(code_dim + 1, 8)


def code_blocks(info: DeviceInfo, num_codes: int, code_dim: int) -> list[slice]:
    """The spans of clusters whose sums fit on a device at once."""
    return list(spans(num_codes, max(batch_bytes(info) // (4 * WORDS * sums_shape(1, code_dim)[2]), 1)))


def exact_total(values: Array) -> Fraction:
    """Of float64 values. If one is not finite, it is more than any float."""
    if not np.isfinite(values).all():
        return Fraction(2**1024)
    significands, exponents = np.frexp(values)
    # Halves of significands leave float64 the room to add them without rounding.
    high, low = (np.bincount(exponents + 1074, half) for half in np.divmod(significands * 2**53, 2**27))
    used = np.flatnonzero((high != 0) | (low != 0)).tolist()
    return Fraction(sum((int(high[at]) * 2**27 + int(low[at])) << at for at in used), 2 ** (1074 + 53))


def rounded(total: Fraction) -> float:
    return float(total) if total <= sys.float_info.max else np.inf
