"""Choosing the centers that k-means starts from. Neither way depends on how the rows are split."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div
from hostrt.operators.arguments import Array
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import read_later
from hostrt.ops import top_k
from hostrt.runtime import Tensor
from hostrt.vq.candidates import Candidates, best_rows, merge_candidates
from hostrt.vq.kmeans.costs import priorities_of
from hostrt.vq.kmeans.means import cluster_means
from hostrt.vq.kmeans.merging import merged
from hostrt.vq.kmeans.shards import Shard, Shards
from hostrt.vq.matrices import distinct, look_up_rows
from hostrt.vq.nearest.assign import assign

# So many rounds together draw this many candidates for each center, and for few centers some spare ones.
ROUNDS, CANDIDATES_PER_CENTER, SPARES_PER_CENTER, MAX_SPARES = 4, 2, 4, 32
# Rows are drawn by this power of their squared distance. Above 1, small far clusters stand out from large ones.
POWER = 1.5


class _Draw(NamedTuple):
    """The rows with the highest priorities, in that order."""

    rows: Array
    priorities: Array
    room: int  # for the means of so many candidates


class _Nearest:
    """For the rows of a shard, the nearest of the candidates so far, and the squared distance from it."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._batches, self._candidates = shard, 0, 0
        self.costs = _equal_costs(shard)
        self.labels: Tensor = shard.rows.device.empty(len(shard.rows), np.int32)

    def meet(self, batches: Sequence[Array]) -> "_Nearest":
        """Takes in those that it has not met before."""
        for batch in batches[self._batches :]:
            codes = self._shard.rows.device.tensor(batch)
            labels = assign(self._shard.rows, codes)
            found = {"batch_labels": labels, "batch_costs": priorities_of(self._shard, codes, labels, False)}
            builtin("vq_keep_nearest")(costs=self.costs, labels=self.labels, first_label=self._candidates, **found)
            self._batches, self._candidates = self._batches + 1, self._candidates + len(batch)
        return self


# By their shards' first rows, for shards that stay on the device. Any other meets all the batches again.
_Kept = dict[int, _Nearest]


def spread_centers(shards: Shards, shape: tuple[int, int], seed: int, advance: Callable[[], object]) -> Array:
    """k-means|| draws more candidates than are needed, and Ward's method merges the clusters that form about them.

    Centers repeat only if too few rows differ. `advance` is called after each pass over the rows.
    """
    count, random, kept = shape[0], np.random.default_rng(seed), {s.first_row: _Nearest(s) for s in shards.resident()}
    wanted = CANDIDATES_PER_CENTER * count + min(SPARES_PER_CENTER * count, MAX_SPARES)
    # Were every row a candidate, every seed would give the same start.
    size = ceil_div(min(wanted, (count + shards.rows) // 2), ROUNDS)
    batches, levels, rounds, drawn = list[Array](), list[float](), 0, 0
    while rounds < ROUNDS:
        task = partial(_draw, kept, tuple(batches), size, int(random.integers(2**63)))
        rows, priorities, room = shards.reduce(task, partial(_best_of, size))
        advance()
        if not len(rows := rows[distinct(rows)[: max(room, count) - drawn]]):
            break
        # The lowest priority that is drawn follows the logarithm of the rows' costs. While those halve from round
        # to round, whole clusters are still being found, and the round is not counted.
        rounds += len(levels) < 2 or priorities[-1] > levels[-1] - POWER
        batches, levels, drawn = [*batches, rows], [*levels, priorities[-1]], drawn + len(rows)
    labels_of = partial(_labels, kept, tuple(batches))
    return np.resize(cluster_means(shards, labels_of, (drawn, shape[1]), partial(merged, count=count)), shape)


def random_centers(shards: Shards, shape: tuple[int, int], seed: int) -> Array:
    """Rows drawn by weight, without replacement. They repeat only if too few differ."""
    task = partial(_draw_distinct, shape[0], int(np.random.default_rng(seed).integers(2**63)))
    return np.resize(shards.reduce(task, partial(merge_candidates, count=shape[0])).rows, shape)


def draw_priorities(shard: Shard, costs: Tensor, seed: int) -> Any:
    """The highest are a draw by weight * cost ** POWER, without replacement. A row with no chance has 0."""
    words = {"seed_low": seed % 2**32, "seed_high": seed >> 32}
    words |= {"first_row_low": shard.first_row % 2**32, "first_row_high": shard.first_row >> 32}
    return builtin("vq_draw_rows")(costs=costs, power=POWER, **words, **shard.weighting())


def _equal_costs(shard: Shard) -> Tensor:
    device = shard.rows.device
    costs: Tensor = device.clear(device.empty(len(shard.rows)), int(np.float32(1).view(np.uint32)))
    return costs


def _nearest(kept: _Kept, batches: Sequence[Array], shard: Shard) -> _Nearest:
    return (kept.get(shard.first_row) or _Nearest(shard)).meet(batches)


def _labels(kept: _Kept, batches: Sequence[Array], shard: Shard) -> Tensor:
    return _nearest(kept, batches, shard).labels


def _draw(kept: _Kept, batches: Sequence[Array], count: int, seed: int, shard: Shard) -> _Draw:
    best = top_k(draw_priorities(shard, _nearest(kept, batches, shard).costs, seed), min(count, len(shard.rows)))
    reads = [read_later(each) for each in (look_up_rows(shard.rows, best.indices), best.values)]
    rows, priorities = (read() for read in reads)
    drawn, room = np.count_nonzero(priorities), shard.rows.device.info.max_buffer_bytes
    return _Draw(rows[:drawn], priorities[:drawn], room // rows[0].nbytes)


def _best_of(count: int, parts: list[_Draw]) -> _Draw:
    """Ties go to the earlier row, as they do within a shard."""
    rows, priorities, rooms = zip(*parts, strict=True)
    best = np.argsort(-np.concatenate(priorities), kind="stable")[:count]
    return _Draw(np.concatenate(rows)[best], np.concatenate(priorities)[best], min(rooms))


def _draw_distinct(count: int, seed: int, shard: Shard) -> Candidates:
    return best_rows(shard.rows, draw_priorities(shard, _equal_costs(shard), seed), count)
