"""Sorted lists of neighbours, as Tensors [lists, queries, length, 3]: merging them, and making results of them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import even_share
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.vq.nearest.passes import METRICS

NEIGHBOUR_WORDS = 3
# The longest list that a workgroup keeps. For a larger k it sorts this many rows, and merging makes longer lists.
LIST_LENGTH = 1024
# The lengths of list that selection is compiled for.
CAPACITIES = (128, LIST_LENGTH)
# Lists merged in one step.
FAN_IN = 16


class Source(IntEnum):
    """Where vq_search_select finds its candidates, as select.slangh numbers them."""

    ALL = 0
    SCREENED = 1
    SWEPT = 2
    GIVEN = 3


class Results(NamedTuple):
    distances: Tensor
    indices: Tensor

    @classmethod
    def empty(cls, device: Device, rows: int, k: int) -> "Results":
        return cls(device.empty((rows, k)), device.empty((rows, k), np.int32))

    def shaped_like(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        shape = (*queries.shape[:-1], self.indices.shape[1])
        return self.distances.view(shape), self.indices.view(shape)


def capacity(k: int) -> int:
    return CAPACITIES[k > CAPACITIES[0]]


def check_fits(operator: str, device: Device, k: int) -> None:
    if k > (most := device.info.max_buffer_bytes // (2 * 4 * NEIGHBOUR_WORDS)):
        raise ArgumentError(
            f"{operator}: k must be at most {most:,}, so that two lists fit a buffer of this device, got {k:,}"
        )


def merged(lists: Tensor, k: int) -> Tensor:
    """One list of k for each query. No row may be in two of a query's lists."""
    while lists.shape[0] > 1 or lists.shape[2] != k:
        fan_in = even_share(lists.shape[0], FAN_IN)
        length = k if fan_in == lists.shape[0] else min(k, fan_in * lists.shape[2])
        lists = builtin("vq_search_merge")(source=lists, fan_in=fan_in, k=length)
    return lists


def finish(lists: Tensor, metric: str, first_row: int, distances: Tensor, indices: Tensor) -> None:
    """Write one list for each query into the results, from `first_row` on."""
    own = {"neighbours": lists, "distances": distances, "indices": indices}
    indices.device.dispatch(builtin("vq_search_finish"), first_row=first_row, metric=METRICS.index(metric), **own)
