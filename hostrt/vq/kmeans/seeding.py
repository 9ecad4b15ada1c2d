"""Choosing the centers that k-means starts from."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt.integers import ceil_div
from hostrt.ops.arguments import Array
from hostrt.ops.batches import spans
from hostrt.ops.calls import run
from hostrt.ops.copy import as_float32
from hostrt.ops.kernels import builtin
from hostrt.runtime import Tensor, default_device
from hostrt.runtime.plan import Builder
from hostrt.vq.candidates import Candidates, best_rows, lottery, merge_candidates
from hostrt.vq.kmeans.lloyd import cluster_sums
from hostrt.vq.kmeans.shards import Piece, Shards
from hostrt.vq.matrices import look_up_rows

# These mirror the shader, whose `buffer` attributes refuse a size that is too small.
TRIALS = 8
BLOCK_ROWS = 256
# A thread takes four rows, which share their loads of the trials. On a GPU it takes one if they are longer than
# this, or the rest of a cache line would be gone before its turn came.
LONGEST_SHARED_ROW = 8
# The host waits after this many steps, so that it can be interrupted and show progress.
STEPS_PER_WAIT = 64
# A merged sketch with more points than this for each cluster is condensed to the second number.
MAX_SKETCH_RATIO, CONDENSED_SKETCH_RATIO = 16, 4

Advance = Callable[[int], object]


class Sketch(NamedTuple):
    """Weighted points that stand for many rows."""

    points: Array
    weights: Array


def greedy_centers(shards: Shards, count: int, seed: int, advance: Advance) -> Array:
    """Greedy k-means++. Data in several pieces is first boiled down to `count` weighted means from each."""
    if (piece := shards.only_piece()) is not None:
        return _greedy_seeds(piece, count, seed, advance).numpy()
    sketch = shards.reduce(partial(_sketch, count=count, seed=seed), partial(_merge_sketches, count=count, seed=seed))
    return shards.call(partial(_seeds_of_sketch, sketch, count, seed))


def random_centers(shards: Shards, count: int, seed: int) -> Array:
    """Rows drawn by weight, without replacement. They repeat only if too few differ."""
    rows: Array = shards.reduce(
        partial(_draw_rows, count=count, seed=seed), partial(merge_candidates, count=count)
    ).rows
    return np.resize(rows, (count, rows.shape[1]))


def _greedy_seeds(piece: Piece, count: int, seed: int, advance: Advance | None = None) -> Tensor:
    random = np.random.default_rng([seed, piece.first_row])
    if piece.weights is None:
        first = int(random.random() * len(piece.rows))
    else:
        weights = piece.host_weights()
        first = int(random.choice(len(weights), p=weights / weights.sum()))
    return look_up_rows(piece.rows, pick_seeds(piece, first, random.random((count, TRIALS), np.float32), advance))


def pick_seeds(piece: Piece, first: int, uniforms: Array, advance: Advance | None = None) -> Tensor:
    """The numbers of the rows that greedy k-means++ picks: one for each row of `uniforms`, which draws the trials."""
    device, count, blocks = piece.rows.device, len(uniforms), ceil_div(len(piece.rows), BLOCK_ROWS)
    state, seeds = device.tensor([first] * TRIALS + [0, 0], np.uint32), device.empty(count, np.int32)
    costs = device.empty((TRIALS, blocks * BLOCK_ROWS)), device.empty((blocks, TRIALS))
    weights = piece.rows if piece.weights is None else piece.weights
    tensors = piece.rows, weights, device.tensor(uniforms), state, *costs, seeds
    for span in spans(count, STEPS_PER_WAIT):
        run(_plan_picks, tensors, (span.stop - span.start, piece.weights is not None))
        if span.stop % STEPS_PER_WAIT == 0:
            device.wait()
            if advance:
                advance(STEPS_PER_WAIT)
    return seeds  # type: ignore[no-any-return]


def _plan_picks(plan: Builder, *given: Any) -> None:
    names = "x", "weights", "uniforms", "state", "costs", "block_costs", "seeds", "picks", "weighted"
    arguments = dict(zip(names, given, strict=True))
    rows, code_dim = arguments["x"].shape
    arguments |= {
        "rows": rows,
        "code_dim": code_dim,
        "num_seeds": arguments["seeds"].size,
        "aligned": code_dim % 4 == 0,
    }
    arguments["block_threads"] = BLOCK_ROWS // _rows_per_thread(plan.info.kind, code_dim)
    for _ in range(arguments.pop("picks")):
        plan.dispatch(builtin("vq_try_seeds"), TRIALS * rows * code_dim, **arguments)
        plan.dispatch(builtin("vq_pick_seed"), **arguments)


def _rows_per_thread(device_kind: str, code_dim: int) -> int:
    return 4 if device_kind == "software" or code_dim <= LONGEST_SHARED_ROW else 1


def _sketch(piece: Piece, count: int, seed: int) -> Sketch:
    if not piece.host_weights().any():
        return Sketch(np.empty((0, piece.rows.shape[1]), np.float32), np.empty(0))
    counts, sums = cluster_sums(piece, _greedy_seeds(piece, min(count, len(piece.rows)), seed))
    used = counts > 0
    return Sketch((sums[used] / counts[used, None]).astype(np.float32), counts[used])


def _merge_sketches(parts: list[Sketch], count: int, seed: int) -> Sketch:
    sketch = Sketch(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    if len(sketch.points) <= MAX_SKETCH_RATIO * count:
        return sketch
    return _sketch(_as_piece(sketch), CONDENSED_SKETCH_RATIO * count, seed)


def _seeds_of_sketch(sketch: Sketch, count: int, seed: int) -> Array:
    return _greedy_seeds(_as_piece(sketch), count, seed).numpy()


def _as_piece(sketch: Sketch) -> Piece:
    device = default_device()
    return Piece(as_float32(device, sketch.points), as_float32(device, sketch.weights), 0)


def _draw_rows(piece: Piece, count: int, seed: int) -> Candidates:
    priorities = lottery(piece.host_weights(), np.random.default_rng([seed, piece.first_row]))
    limits = np.finfo(np.float32)
    in_range = np.where(priorities > 0, np.clip(priorities, limits.smallest_subnormal, limits.max), 0)
    return best_rows(piece.rows, as_float32(piece.rows.device, in_range), count)
