"""Bringing some or all of the training rows together on one device, however they are split."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from hostrt.operators.arguments import Array
from hostrt.vq.kmeans.shards import Shard, Shards
from hostrt.vq.matrices import look_up_rows

T = TypeVar("T")
# The most that is brought together through the host.
MAX_SAMPLE_BYTES = 2**26


def with_sample(shards: Shards, positions: Array | None, function: Callable[[Array, Array | None], T]) -> T:
    """`function` of the rows at sorted positions, or of all, and of their weights. It runs where there is a device."""
    return shards.reduce(partial(_picked, positions), _joined, partial(_apply, function))  # type: ignore[no-any-return]


def _picked(positions: Array | None, shard: Shard) -> tuple[Array, Array | None]:
    rows = shard.rows
    own: Any = slice(None)
    if positions is not None:
        first, end = np.searchsorted(positions, [shard.first_row, shard.first_row + len(rows)])
        own = positions[first:end] - shard.first_row
        rows = look_up_rows(rows, np.asarray(own, np.int32))
    return rows.numpy(), None if shard.weights is None else shard.weights.numpy()[own]


def _joined(parts: list[Any]) -> tuple[Array, Array | None]:
    rows, weights = zip(*parts, strict=True)
    return np.concatenate(rows), None if weights[0] is None else np.concatenate(weights)


def _apply(function: Callable[..., T], sample: tuple[Array, Array | None]) -> T:
    return function(*sample)
