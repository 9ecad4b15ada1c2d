"""Choosing the centers that k-means starts from."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array
from hostrt.operators.batches import NARROWEST_ROW, stays_resident
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Tensor, default_device
from hostrt.vq.candidates import Candidates, best_rows, merge_candidates
from hostrt.vq.ema import gather_statistics
from hostrt.vq.kmeans.shards import Shard, Shards
from hostrt.vq.matrices import look_up_rows
from hostrt.vq.nearest.assign import assign

# These mirror the shader.
TRIALS = 8
BLOCK_ROWS = 256
# A thread takes four rows, which share their loads of the trials. On a GPU it takes one if they are longer than
# this, or the rest of a cache line would be gone before its turn came.
LONGEST_SHARED_ROW = 8
# The host waits after this many seeds, so that it can be interrupted and show progress.
SEEDS_PER_WAIT = 64
# A merged sketch with more points than this for each cluster is condensed to the second number.
MAX_SKETCH_RATIO, CONDENSED_SKETCH_RATIO = 16, 4
# Rows that take no more than this are brought together, so that their seeds do not depend on how they are split.
MAX_JOINED_BYTES = 2**26
# Each run of this many rows has random numbers of its own, for the same reason.
ROWS_PER_GENERATOR = 2**20

Advance = Callable[[int], object]


class Sketch(NamedTuple):
    """Weighted points that stand for many rows."""

    points: Array
    weights: Array | None


def greedy_centers(shards: Shards, shape: tuple[int, int], seed: int, advance: Advance) -> Any:
    """Greedy k-means++. If there is much data, each of several shards is first boiled down to weighted means."""
    count, nbytes = shape[0], 4 * shards.rows * max(shape[1], NARROWEST_ROW)
    if (shard := shards.only_shard()) is not None:
        return _greedy_seeds(shard, count, seed, advance).numpy()
    seeds_of = partial(_seeds_of_sketch, count, seed)
    if nbytes <= MAX_JOINED_BYTES:
        centers = shards.reduce(_whole_sketch, _joined, partial(seeds_of, nbytes=nbytes))
        if centers is not None:
            return centers
    return shards.reduce(partial(_sketch, count, seed), partial(_merge_sketches, count, seed), seeds_of)


def random_centers(shards: Shards, count: int, seed: int) -> Array:
    """Rows drawn by weight, without replacement. They repeat only if too few differ."""
    rows = shards.reduce(partial(_draw_rows, count, seed), partial(merge_candidates, count=count)).rows
    return np.resize(rows, (count, rows.shape[1]))


def _greedy_seeds(shard: Shard, count: int, seed: int, advance: Advance | None = None) -> Tensor:
    random = np.random.default_rng([seed, shard.first_row])
    if shard.weights is None:
        first = int(random.random() * len(shard.rows))
    else:
        weights = shard.weight_array()
        first = int(random.choice(len(weights), p=weights / weights.sum()))
    return look_up_rows(shard.rows, pick_seeds(shard, first, random.random((count, TRIALS), np.float32), advance))


def pick_seeds(shard: Shard, first: int, uniforms: Array, advance: Advance | None = None) -> Tensor:
    """The numbers of the rows that greedy k-means++ picks: one for each row of `uniforms`, which draws the trials."""
    device, count, blocks = shard.rows.device, len(uniforms), ceil_div(len(shard.rows), BLOCK_ROWS)
    trials, seeds = device.tensor([first] * TRIALS + [0, 0], np.uint32), device.empty(count, np.int32)
    tensors = {"x": shard.rows, "uniforms": device.tensor(uniforms), "trials": trials, "seeds": seeds}
    tensors |= {"costs": device.empty((TRIALS, blocks * BLOCK_ROWS)), "block_costs": device.empty((blocks, TRIALS))}
    for span in spans(count, SEEDS_PER_WAIT):
        _pick_next_seeds(span.stop - span.start, **tensors, **shard.weighting())
        if span.stop % SEEDS_PER_WAIT == 0:
            device.wait()
            if advance:
                advance(SEEDS_PER_WAIT)
    return seeds  # type: ignore[no-any-return]


@operator
def _pick_next_seeds(count: int, x: Tensor, **arguments: Any) -> None:
    threads = BLOCK_ROWS // _rows_per_thread(x.device.info.kind, x.shape[1])
    for name in ("vq_try_seeds", "vq_pick_seed") * count:
        builtin(name)(x=x, aligned=x.shape[1] % 4 == 0, block_threads=threads, **arguments)


def _rows_per_thread(device_kind: str, code_dim: int) -> int:
    return 4 if device_kind == "software" or code_dim <= LONGEST_SHARED_ROW else 1


def _sketch(count: int, seed: int, shard: Shard) -> Sketch:
    if not shard.weight_array().any():
        return Sketch(np.empty((0, shard.rows.shape[1]), np.float32), np.empty(0))
    seeds = _greedy_seeds(shard, min(count, len(shard.rows)), seed)
    statistics = gather_statistics(shard.rows, assign(shard.rows, seeds), len(seeds), weights=shard.weights)
    counts, sums = (each.numpy().astype(np.float64) for each in statistics)
    used = counts > 0
    return Sketch((sums[used] / counts[used, None]).astype(np.float32), counts[used])


def _whole_sketch(shard: Shard) -> Sketch:
    return Sketch(shard.rows.numpy(), None if shard.weights is None else shard.weights.numpy())


def _joined(parts: list[Sketch]) -> Sketch:
    points, weights = zip(*parts, strict=True)
    return Sketch(np.concatenate(points), None if weights[0] is None else np.concatenate(weights))


def _merge_sketches(count: int, seed: int, parts: list[Sketch]) -> Sketch:
    if len((sketch := _joined(parts)).points) <= MAX_SKETCH_RATIO * count:
        return sketch
    return _sketch(CONDENSED_SKETCH_RATIO * count, seed, _as_shard(sketch))


def _seeds_of_sketch(count: int, seed: int, sketch: Sketch, nbytes: int = 0) -> Array | None:
    """None if the device has no room for a sketch of `nbytes`."""
    info = default_device().info
    has_room = nbytes + 4 * TRIALS * BLOCK_ROWS <= info.max_buffer_bytes and stays_resident(info, nbytes)
    return _greedy_seeds(_as_shard(sketch), count, seed).numpy() if has_room else None


def _as_shard(sketch: Sketch) -> Shard:
    device, (points, weights) = default_device(), sketch
    return Shard(as_float32(device, points), None if weights is None else as_float32(device, weights))


def _draw_rows(count: int, seed: int, shard: Shard) -> Candidates:
    """The highest of weight / exponential variate are a draw in proportion to the weights, without replacement."""
    skipped, end = shard.first_row % ROWS_PER_GENERATOR, shard.first_row + len(shard.rows)
    variates = [
        np.random.default_rng([seed, first]).standard_exponential(min(end - first, ROWS_PER_GENERATOR))
        for first in range(shard.first_row - skipped, end, ROWS_PER_GENERATOR)
    ]
    priorities, limits = shard.weight_array() / np.maximum(np.concatenate(variates)[skipped:], 1e-30), np.finfo("f4")
    in_range = np.where(priorities > 0, np.clip(priorities, limits.smallest_subnormal, limits.max), 0)
    return best_rows(shard.rows, as_float32(shard.rows.device, in_range), count)
