"""Calls in which a scalar or a size never repeats, beside CuPy's `RawKernel` and PyTorch.

Each contender is a function of the value that changes, and makes its own views. All get the same values in one order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hostrt import Kernel, Registry, nn, vq
from hostrt.bench import vq_assign
from hostrt.bench.timing import LARGE_CALLS, SMALL_CALLS, Bench, Record, Series, on_host, values_needed
from hostrt.bench.vq_data import Shape, make_data, shrunk
from hostrt.compare import assert_matches
from hostrt.runtime import Tensor
from hostrt.testing.references import pooling as reference

LENGTH, LENGTHS, GAIN = 10_000, range(5000, 15_001), 0.5
ASSIGN, FEWEST_ROWS = Shape(20_000, 128, 2048), 2000
BATCH, CHANNELS, SIDES = 4, 32, range(64, 321)
CHECKED_CALLS = 3
CUDA_GROUP = 256
CUDA_SOURCE = """
extern "C" __global__ void add_scaled(const float* x, float* y, unsigned int count, float gain) {
    unsigned int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) y[index] += gain * x[index];
}
"""


def measure_scalar(bench: Bench) -> Iterator[Record]:
    """One record. A backend's "repeated" time is that of the same call with a gain that stays."""
    x, kernel = _noise(LENGTH), _users_kernel()
    gains = _drawn([GAIN + step / 2**16 for step in range(1, 2**16)], SMALL_CALLS)  # distinct in float32 too
    grid, block, count = (-(-LENGTH // CUDA_GROUP),), (CUDA_GROUP,), np.uint32(LENGTH)

    def on_device(x: Tensor, y: Tensor, gain: float) -> None:
        kernel(x=x, y=y, gain=gain)

    def in_cupy(raw: Any, x: Any, y: Any, gain: float) -> None:
        raw(grid, block, (x, y, count, np.float32(gain)))

    ours = bench.ours(on_device, x, np.zeros_like(x))
    record = _race_additions(bench, ours | _cupy(bench, "cupy", in_cupy, x), gains, sum(gains[:CHECKED_CALLS]) * x)
    repeated = bench.race_series(ours, [GAIN] * len(gains), SMALL_CALLS)["times"]
    record["times"] |= {f"repeated {backend}": timing for backend, timing in repeated.items()}
    yield {"row": "y += gain * x", "shape": (LENGTH,), **record}


def measure_size(bench: Bench) -> Iterator[Record]:
    """A record for each of three calls. The time of its "peer" is that of the library named under "against"."""
    return (measure(bench) for measure in (_lengths, _rows, _images))


def _lengths(bench: Bench) -> Record:
    x, kernel = _noise(LENGTHS[-1]), _users_kernel()
    lengths, block, gain = _drawn(LENGTHS, SMALL_CALLS), (CUDA_GROUP,), np.float32(GAIN)

    def on_device(x: Tensor, y: Tensor, length: int) -> None:
        kernel(x=x[:length], y=y[:length], gain=GAIN)

    def in_cupy(raw: Any, x: Any, y: Any, length: int) -> None:
        raw((-(-length // CUDA_GROUP),), block, (x[:length], y[:length], np.uint32(length), gain))

    calls = bench.ours(on_device, x, np.zeros_like(x)) | _cupy(bench, "peer", in_cupy, x)
    additions = sum(np.arange(len(x)) < length for length in lengths[:CHECKED_CALLS])
    record = _race_additions(bench, calls, lengths, additions * GAIN * x)
    return {"row": "y += gain * x", "shape": f"{LENGTHS[0]:,} to {LENGTHS[-1]:,}", "against": "cupy", **record}


def _users_kernel() -> Kernel:
    """A copy with the default status, since an internal kernel is spared work that a user's is not."""
    return replace(Registry.builtin().find("add_scaled"), status="experimental")


def _cupy(bench: Bench, name: str, function: Callable[..., None], x: Any) -> dict[str, Any]:
    if not (cupy := bench.library("cupy")):
        return {}
    operands = map(cupy.asarray, (x, np.zeros_like(x)))
    return {name: partial(function, cupy.RawKernel(CUDA_SOURCE, "add_scaled"), *operands)}


def _race_additions(bench: Bench, calls: dict[str, Any], values: list[Any], expected: Any) -> Record:
    """Each call is a `partial` whose last argument is y, which the first few values must bring to `expected`."""
    for call in calls.values():
        for value in values[:CHECKED_CALLS]:
            call(value)
        assert_matches(on_host(call.args[-1]), expected, name="y")
    return bench.race_series(calls, values[CHECKED_CALLS:], SMALL_CALLS)


def _rows(bench: Bench) -> Record:
    (shape,), fewest = shrunk((ASSIGN,), bench.shrink), max(FEWEST_ROWS // bench.shrink, 1)
    most = max(shape.rows, fewest + CHECKED_CALLS + values_needed(LARGE_CALLS))
    x, codebook = make_data(shape._replace(rows=most), "normal")
    counts = _drawn(range(fewest, most + 1), LARGE_CALLS)
    ours = bench.ours(lambda rows, codes, count: vq.assign(rows[:count], codes), x, codebook)
    peers: dict[str, Series] = {}
    if bench.torch:
        rows, codes = bench.cuda(x, codebook)
        norms = codes.square().sum(1)
        peers["peer"] = lambda count: vq_assign.scores(rows[:count], codes, norms).argmin(1)
    for count in counts[:CHECKED_CALLS]:
        for call in ours.values():
            vq_assign.check_assignment(bench, x[:count], codebook, exact := on_host(call(count)))
        vq_assign.wrong_shares({name: peer(count) for name, peer in peers.items()}, exact)
    record = bench.race_series({**ours, **peers}, counts[CHECKED_CALLS:], LARGE_CALLS)
    sizes = f"{fewest:,} to {most:,} x {shape.code_dim}, {shape.num_codes:,} codes"
    return {"row": "assign", "shape": sizes, "against": "torch", **record}


def _images(bench: Bench) -> Record:
    batch, channels = max(BATCH // bench.shrink, 1), max(CHANNELS * BATCH // max(bench.shrink, BATCH), 1)
    values = _noise(batch * channels * SIDES[-1] ** 2)
    shapes = _drawn([(batch, channels, height, width) for height in SIDES for width in SIDES], SMALL_CALLS)

    def pooled(pool: Callable[..., Any], flat: Any, shape: tuple[int, ...]) -> Any:
        return pool(flat[: math.prod(shape)].view(shape), 3, 2, 1)

    calls, planes = bench.ours(partial(pooled, nn.max_pool2d), values), ([0, -1], [0, -1])
    if bench.torch:
        calls["peer"] = partial(pooled, bench.torch.nn.functional.max_pool2d, *bench.cuda(values))
    for shape in shapes[:CHECKED_CALLS]:
        expected, _ = reference.max_pool_2d(values[: math.prod(shape)].reshape(shape)[planes][None], 3, 2, 1)
        for call in calls.values():
            assert_matches(on_host(call(shape))[planes], expected[0], name="max 3/2/1")
    record = bench.race_series(calls, shapes[CHECKED_CALLS:], SMALL_CALLS)
    sizes = f"{batch}x{channels}xHxW, {SIDES[0]} to {SIDES[-1]}"
    return {"row": "max 3/2/1", "shape": sizes, "against": "torch", **record}


def _noise(count: int) -> Any:
    return np.random.default_rng(0).standard_normal(count, np.float32)


def _drawn(choices: Sequence[Any], queued: int) -> list[Any]:
    """Enough of them for the checks and the race, and none twice."""
    places = np.random.default_rng(0).choice(len(choices), CHECKED_CALLS + values_needed(queued), replace=False)
    return [choices[place] for place in places.tolist()]
