"""How far rows are from their centers: in all, and as the priority with which each would refill an empty cluster."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.ops.calls import run
from hostrt.ops.copy import read_later
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.kmeans.shards import Piece
from hostrt.vq.matrices import threads_per_row
from hostrt.vq.statistics import sum_by_code

# Each thread of `vq_row_costs` takes about this many times four values, or adding up would take longer than loading.
LOADS_PER_THREAD = 4


def inertia_of(operator: str, piece: Piece, centers: Tensor, labels: Tensor) -> Callable[[], tuple[Any, Array]]:
    """Gives, later, the weighted sum of squared distances and each cluster's weight. Refuses a row with NaN or inf."""
    reads = [read_later(each) for each in run(_plan_inertia, _given(piece, centers, labels))]

    def result() -> tuple[Any, Array]:
        weights, sums, first_bad = (read() for read in reads)
        if first_bad[0]:
            raise not_finite(operator, piece.first_row + int(~first_bad[0]))
        return sums.sum(dtype=np.float64), weights.astype(np.float64)

    return result


def is_within(piece: Piece, limit: float) -> Callable[[], bool]:
    """Says, later, whether no value is NaN or has a magnitude above `limit`."""
    read = read_later(run(_plan_bounds, [piece.rows], (), {"limit": limit}))
    return lambda: not read()[0]


def priorities_of(piece: Piece, centers: Tensor, labels: Tensor, spherical: bool) -> Tensor:
    """Squared distances, or zero for a row that would be no use as a center."""
    priorities: Tensor = run(_plan_priorities, _given(piece, centers, labels), (spherical,))
    return priorities


def not_finite(operator: str, row: int) -> ArgumentError:
    return ArgumentError(f"{operator}: X must be finite, but row {row} holds NaN or inf")


def _given(piece: Piece, centers: Tensor, labels: Tensor) -> list[Tensor]:
    return [piece.rows, centers, labels, *([] if piece.weights is None else [piece.weights])]


def _plan_inertia(plan: Builder, x: Slot, centers: Slot, labels: Slot, *weights: Slot) -> tuple[Slot, ...]:
    costs, first_bad = _add_costs(plan, x, centers, labels, *weights, as_priorities=False, spherical=False)
    return *sum_by_code(costs.view((costs.size, 1)), labels, len(centers), *weights), first_bad


def _plan_bounds(plan: Builder, x: Slot) -> Slot:
    # The first row is the one center, so it does not matter what the labels are.
    stand_ins = x[:1], x.view(x.size, np.int32)[: x.shape[0]]
    return _add_costs(plan, x, *stand_ins, as_priorities=False, spherical=False)[1]


def _plan_priorities(plan: Builder, *arguments: Any) -> Slot:
    return _add_costs(plan, *arguments[:-1], as_priorities=True, spherical=arguments[-1])[0]


def _add_costs(plan: Builder, x: Slot, centers: Slot, labels: Slot, *weights: Slot, **mode: bool) -> tuple[Slot, Slot]:
    (rows, code_dim), first_bad = x.shape, plan.clear(plan.empty(1, np.uint32))
    costs, lanes = plan.empty(rows), max(threads_per_row(code_dim) // LOADS_PER_THREAD, min(code_dim // 4, 2), 1)
    own: dict[str, Any] = {"rows": rows, "code_dim": code_dim, "num_codes": centers.shape[0], "lanes": lanes}
    own |= {"weights": [*weights, x][0], "weighted": bool(weights), "aligned": code_dim % 4 == 0, **mode}
    own["limit"] = float(np.finfo(np.float32).max)
    plan.dispatch(builtin("vq_row_costs"), x=x, centers=centers, labels=labels, costs=costs, first_bad=first_bad, **own)
    return costs, first_bad
