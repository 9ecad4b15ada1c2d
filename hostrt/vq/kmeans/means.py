"""The mean and the weight of each cluster of labelled rows, from exact sums."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.kmeans.shards import Shard, Shards, added
from hostrt.vq.kmeans.sums import ClusterSums, added_rows, code_blocks
from hostrt.vq.matrices import threads_per_row

T = TypeVar("T")


@operator
def means_of(labelled: list[tuple[Tensor, Tensor | None, Tensor]], count: int) -> tuple[Tensor, Tensor]:
    """Of the rows, weights and labels of some shards: the means, and a matrix whose second column has the weights."""
    shards, rows = [(Shard(x, weights), labels) for x, weights, labels in labelled], labelled[0][0]
    return _divided(rows.device, (count, rows.shape[1]), partial(added_rows, shards, count))


def cluster_means(
    shards: Shards, labels_of: Callable[[Shard], Tensor], shape: tuple[int, int], finish: Callable[[Tensor, Array], T]
) -> T:
    """What `finish` makes of the means and the weights, where there is a device."""

    def finished(means: Tensor, moves: Tensor) -> T:
        return finish(means, moves.numpy()[:, 1])

    if labelled := [(shard.rows, shard.weights, labels_of(shard)) for shard in shards.resident()]:
        return finished(*means_of(labelled, shape[0]))
    return shards.reduce(  # type: ignore[no-any-return]
        lambda shard: ClusterSums.of(shard, labels_of(shard), shape[0]),
        added,
        lambda sums: finished(*_divided(default_device(), shape, partial(sums.block, default_device()))),
    )


def _divided(device: Device, shape: tuple[int, int], sums_of: Callable[[slice], Tensor]) -> tuple[Tensor, Tensor]:
    """Centers move from zero to their clusters' means."""
    own = {"centers": device.zeros(shape), "moves": device.empty((shape[0], 2))}
    own |= {"old_centers": device.empty(shape), "shifts": device.empty(shape[0])}
    shared = {"progress": device.zeros(4, np.uint32), "lanes": threads_per_row(shape[1]), "spherical": False}
    for codes in code_blocks(device.info, *shape):
        builtin("vq_move_centers")(sums=sums_of(codes), **{name: each[codes] for name, each in own.items()}, **shared)
    return own["centers"], own["moves"]
