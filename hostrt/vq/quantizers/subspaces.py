"""Encoding and k-means in all the narrow subspaces of a product quantizer at once.

On its own, a narrow subspace is too little work for a GPU, and a fit is thousands of short dispatches.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt import ops
from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import LARGEST_FLOAT, Array, Operand
from hostrt.operators.batches import stays_resident
from hostrt.operators.kernels import builtin, call_with, format_of
from hostrt.operators.transfers import as_float32, read_later
from hostrt.runtime import Tensor, default_device
from hostrt.vq.kmeans.costs import is_safe, variance
from hostrt.vq.kmeans.iterations import Clustering
from hostrt.vq.kmeans.lloyd import fit_centers, progress_bar
from hostrt.vq.kmeans.shards import LocalShards, Shard, Shards
from hostrt.vq.kmeans.sums import sums_shape
from hostrt.vq.matrices import distinct, look_up_rows
from hostrt.vq.quantizers.beams import joined
from hostrt.vq.quantizers.samples import MAX_SAMPLE_BYTES, with_sample

# These mirror the shaders.
MAX_WIDTH, MAX_CODES = 16, 1024
TRIALS, ASSIGNED_BLOCK_ROWS, SEEDED_BLOCK_ROWS = 8, 512, 1024
# The kernel scores every code in float32. `assign` is faster for a subspace whose codebook has more values than
# the first number, once its rows times those pass the second.
SMALL_CODEBOOK, SMALL_WORK = 2**12, 2**27
# The host waits after this many, to show progress, and to stop early.
SEEDS_PER_WAIT, ITERATIONS_PER_WAIT = 64, 10

# The subspaces, the codes of each, and their width.
Shape = tuple[int, ...]


class Options(NamedTuple):
    """Of a codebook's fit, under the names that `fit_centers` has for them."""

    max_iter: int
    tol: float
    title: str | None


class _State(NamedTuple):
    """Of a fit, under the names that the kernels have for it. Its rows lie subspace after subspace."""

    x: Tensor
    weights: Tensor | None  # for each of those
    tolerances: Tensor
    codebooks: Tensor
    sizes: Tensor
    sums: Tensor
    old_labels: Tensor
    stopped: Tensor
    iterations: Tensor


def columns_of(part: int, width: int, rows: Operand) -> Operand:
    columns = rows[:, part * width : (part + 1) * width]
    return columns.copy() if isinstance(columns, Tensor) else columns


def encodes_together(rows: int, shape: Shape) -> bool:
    values = shape[1] * shape[2]
    return _are_narrow(shape) and (values <= SMALL_CODEBOOK or rows * values <= SMALL_WORK)


@operator
def nearest_in_subspaces(x: Tensor, codebooks: Tensor) -> Tensor:
    """What `assign` gives in each subspace, as a matrix (rows, subspaces)."""
    rows, parts = x.shape[0], codebooks.shape[0]
    layout = {"row_stride": parts, "part_stride": 1, "label_stride": 0}
    labels = x.device.empty((rows, parts), np.int32)
    return _labels(x, rows, codebooks, x.device.zeros(parts, np.uint32), labels, layout)


def fit_subspaces(
    name: str, shards: Shards, shape: Shape, seeds: list[int], options: Options, init: str
) -> list[Clustering] | None:
    """Each subspace's k-means, with `init` as for KMeans. None unless they are narrow, and fit on one device."""
    if not _are_narrow(shape):
        return None
    fit, resident = partial(_fit, name, shape, seeds, options, init), shards.resident()
    if resident and _has_room((device := resident[0].rows.device).info, shards.rows, shape):
        weights = None if resident[0].weights is None else joined([shard.weights for shard in resident])
        with device.as_default():
            return fit(Shard(joined([shard.rows for shard in resident]), weights))
    if resident or 4 * shards.rows * shape[0] * shape[2] > MAX_SAMPLE_BYTES:
        return None
    return with_sample(shards, None, partial(_fit_arrays, fit, shape))


def _are_narrow(shape: Shape) -> bool:
    return shape[1] <= MAX_CODES and shape[2] <= MAX_WIDTH


def _has_room(info: DeviceInfo, rows: int, shape: Shape) -> bool:
    parts, num_codes, width = shape
    sizes = 4 * rows * parts * width, 4 * rows * parts, 4 * math.prod(sums_shape(parts * num_codes, width))
    return max(sizes) <= info.max_buffer_bytes and stays_resident(info, sum(sizes))


def _fit_arrays(
    fit: Callable[[Shard], list[Clustering]], shape: Shape, rows: Array, weights: Any
) -> list[Clustering] | None:
    if not _has_room((device := default_device()).info, len(rows), shape):
        return None
    return fit(Shard(as_float32(device, rows), None if weights is None else as_float32(device, weights)))


def _fit(name: str, shape: Shape, seeds: list[int], options: Options, init: str, shard: Shard) -> list[Clustering]:
    weights, (max_iter, tol, title) = None if shard.weights is None else shard.weights.numpy(), options
    if not is_safe(shard)():
        variance(name, LocalShards([shard.rows], weights))  # which refuses what is not finite, or too large
    state = _State(*_started(shard.rows, shard.weights, shape, tol))
    if init == "random":
        _seed_at_random(state, shard.rows, np.random.default_rng(seeds))
    else:
        with progress_bar(title and f"{title}: seeding", total=shape[1], unit="code", leave=False) as advance:
            _seed(state, weights, np.random.default_rng(seeds), advance if title else None)
    with progress_bar(title, total=max_iter) as advance:
        stopped = read_later(state.stopped)
        for span in spans(max_iter, ITERATIONS_PER_WAIT):
            _iterate(span.stop - span.start, *state)
            if stopped().all():  # before those iterations, which keep the device busy meanwhile
                break
            stopped = read_later(state.stopped)
            advance(span.stop - span.start)
    inertias = _inertias(*state)
    results = (each.numpy() for each in (state.codebooks, inertias, state.sizes, state.iterations))
    found = [
        Clustering(centers, float(inertia), sizes.astype(np.float64), int(iterations), None)
        for centers, inertia, sizes, iterations in zip(*results, strict=True)
    ]
    # A code that has no rows is rare, unless the subspace has few distinct ones. Plain k-means can refill it.
    for part, own in enumerate(found):
        if not own.sizes.all():
            rest = options._replace(max_iter=max_iter - own.iterations + 1, title=None)._asdict()
            shards = LocalShards([state.x[part].copy()], weights)
            found[part] = fit_centers(name, shards, own.centers.shape, [seeds[part]], init=own.centers, **rest)
    return found


def _seed_at_random(state: _State, matrix: Tensor, random: np.random.Generator) -> None:
    """Whatever their weights. The rows are distinct if there are enough, since a copy would be left without any."""
    parts, num_codes, width = state.codebooks.shape
    drawn = random.choice(len(matrix), min(2 * num_codes, len(matrix)), replace=False)
    rows = look_up_rows(matrix, drawn.astype(np.int32)).numpy().astype(np.float32)
    state.codebooks.copy_from(np.resize(rows[distinct(rows)], (num_codes, parts, width)).transpose(1, 0, 2).copy())


def _seed(state: _State, weights: Array | None, random: np.random.Generator, advance: Any) -> None:
    device, (parts, rows, _), num_codes = state.x.device, state.x.shape, state.codebooks.shape[1]
    shares = None if weights is None else weights.astype(np.float64) / weights.sum(dtype=np.float64)
    trials = np.zeros((parts, TRIALS + 2), np.uint32)
    trials[:, :-1] = random.choice(rows, (parts, 1), p=shares)
    tensors = {
        "codebooks": state.codebooks,
        "trials": device.tensor(trials),
        "uniforms": device.tensor(random.random((parts, num_codes, TRIALS), np.float32)),
        "gaps": device.full((parts, rows), LARGEST_FLOAT, np.float32),
        "block_costs": device.empty((parts, TRIALS, ceil_div(rows, SEEDED_BLOCK_ROWS))),
    }
    for span in spans(num_codes, SEEDS_PER_WAIT):
        _pick_seeds(span.stop - span.start, x=state.x, **Shard(state.x, state.weights).weighting(), **tensors)
        if advance:
            device.wait()
            advance(span.stop - span.start)


@operator
def _pick_seeds(count: int, **arguments: Any) -> None:
    for name in ("vq_try_subspace_seeds", "vq_pick_subspace_seeds") * count:
        call_with(builtin(name), arguments)


@operator
def _started(matrix: Tensor, weights: Tensor | None, shape: Shape, tol: float) -> tuple[Any, ...]:
    device, rows, (parts, num_codes, width) = matrix.device, matrix.shape[0], shape
    x = matrix.view((rows, parts, width)).transpose(1, 0, 2).copy()
    if weights is None:
        total, means = rows, x.mean(axis=1, keepdims=True)
    else:
        total = weights.sum()
        means = (x * weights[:, None]).sum(axis=1, keepdims=True) / total
        weights = ops.stack([weights] * parts)
    return _State(
        x=x,
        weights=weights,
        tolerances=_summed_squares(x - means, weights) / total * (tol / width),
        codebooks=device.zeros(shape),
        sizes=device.empty((parts, num_codes)),
        sums=device.zeros(sums_shape(parts * num_codes, width), np.int32),
        old_labels=device.clear(device.empty(parts * rows, np.int32), 2**32 - 1),
        stopped=device.zeros(parts, np.uint32),
        iterations=device.zeros(parts, np.uint32),
    )


@operator
def _iterate(count: int, *tensors: Any) -> None:
    """The codebooks count as one long one, whose rows are the vectors of all subspaces."""
    state = _State(*tensors)
    (parts, rows, width), num_codes = state.x.shape, state.codebooks.shape[1]
    vectors = Shard(state.x.view((parts * rows, width)), state.weights)
    layout = {"row_stride": 1, "part_stride": rows, "label_stride": num_codes}
    labels, running = state.old_labels.copy(), state.x.device.zeros(4, np.uint32)
    transfer = {"labels": labels, "old_labels": state.old_labels, "summing": True, "sums": state.sums}
    for _ in range(count):
        _labels(state.x, rows, state.codebooks, state.stopped, labels, layout)
        builtin("vq_transfer_rows")(x=vectors.rows, progress=running, **transfer, **vectors.weighting())
        call_with(builtin("vq_move_subspace_codes"), state._asdict())


@operator
def _inertias(*tensors: Any) -> Any:
    state = _State(*tensors)
    parts, num_codes, width = state.codebooks.shape
    codes = look_up_rows(state.codebooks.view((parts * num_codes, width)), state.old_labels)
    return _summed_squares(state.x - codes.view(state.x.shape), state.weights)


def _summed_squares(differences: Tensor, weights: Tensor | None) -> Any:
    """For each subspace. The weight comes first, since a row without any may be too far to square."""
    weighted = differences if weights is None else differences * weights[:, :, None]
    return (weighted * differences).sum(axis=(1, 2))


def _labels(x: Tensor, rows: int, codebooks: Tensor, stopped: Tensor, labels: Tensor, layout: dict[str, int]) -> Tensor:
    tensors = {"x": x, "codebooks": codebooks, "stopped": stopped, "labels": labels}
    most = max(submission_work(x.device.info) // (ASSIGNED_BLOCK_ROWS * codebooks.size), 1)
    for span in spans(ceil_div(rows, ASSIGNED_BLOCK_ROWS), most):
        blocks = {"first_block": span.start, "blocks": span.stop - span.start}
        builtin("vq_assign_subspaces")(rows=rows, row_format=format_of(x), **tensors, **layout, **blocks)
    return labels
