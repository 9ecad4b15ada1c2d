"""Calls in which a scalar or a size never repeats, beside CuPy's `RawKernel` and PyTorch.

Each contender is a function of the value that changes, and makes its own views. All get the same values in one order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hostrt import Registry, nn, vq
from hostrt.bench import vq_assign
from hostrt.bench.timing import LARGE_CALLS, SMALL_CALLS, Record, Series, optional_module, race_series, values_needed
from hostrt.bench.vq_data import Shape, make_data, shrunk
from hostrt.compare import assert_matches
from hostrt.runtime import Device, Tensor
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


def measure_scalar(devices: Sequence[Device], torch: Any, shrink: int) -> Iterator[Record]:
    """One record. A backend's "repeated" time is that of the same call with a gain that stays."""
    x, kernel, cupy = _noise(LENGTH), Registry.builtin().find("add_scaled"), torch and optional_module("cupy")
    gains = _drawn([GAIN + step / 2**16 for step in range(1, 2**16)], SMALL_CALLS)  # distinct in float32 too

    def on_device(x: Tensor, y: Tensor) -> Series:
        def call(gain: float) -> Tensor:
            kernel(x=x, y=y, gain=gain)
            return y

        return call

    def in_cupy(raw: Any, x: Any, y: Any) -> Series:
        grid, block, count = (-(-LENGTH // CUDA_GROUP),), (CUDA_GROUP,), np.uint32(LENGTH)

        def call(gain: float) -> Any:
            raw(grid, block, (x, y, count, np.float32(gain)))
            return y

        return call

    ours = {device: on_device(device.tensor(x), device.zeros(LENGTH)) for device in devices}
    peers = {"cupy": in_cupy(*_cupy_operands(cupy, x))} if cupy else {}
    for call in (*ours.values(), *peers.values()):
        *_, y = map(call, gains[:CHECKED_CALLS])
        assert_matches(_on_host(y), sum(gains[:CHECKED_CALLS]) * x, name="y")
    record = race_series(ours, torch, peers, gains[CHECKED_CALLS:], SMALL_CALLS)
    repeated = race_series(ours, torch, {}, [GAIN] * len(gains), SMALL_CALLS)["times"]
    record["times"] |= {f"repeated {backend}": timing for backend, timing in repeated.items()}
    yield {"row": "y += gain * x", "shape": (LENGTH,), **record}


def measure_size(devices: Sequence[Device], torch: Any, shrink: int) -> Iterator[Record]:
    """A record for each of three calls. The time of its "peer" is that of the library named under "against"."""
    yield _lengths(devices, torch)
    yield _rows(devices, torch, shrink)
    yield _images(devices, torch, shrink)


def _lengths(devices: Sequence[Device], torch: Any) -> Record:
    x, kernel, cupy = _noise(LENGTHS[-1]), Registry.builtin().find("add_scaled"), torch and optional_module("cupy")
    lengths = _drawn(LENGTHS, SMALL_CALLS)

    def on_device(x: Tensor, y: Tensor) -> Series:
        def call(length: int) -> Tensor:
            kernel(x=x[:length], y=y[:length], gain=GAIN)
            return y

        return call

    def in_cupy(raw: Any, x: Any, y: Any) -> Series:
        block, gain = (CUDA_GROUP,), np.float32(GAIN)

        def call(length: int) -> Any:
            raw((-(-length // CUDA_GROUP),), block, (x[:length], y[:length], np.uint32(length), gain))
            return y

        return call

    ours = {device: on_device(device.tensor(x), device.zeros(len(x))) for device in devices}
    peers = {"peer": in_cupy(*_cupy_operands(cupy, x))} if cupy else {}
    additions = sum(np.arange(len(x)) < length for length in lengths[:CHECKED_CALLS])
    for call in (*ours.values(), *peers.values()):
        *_, y = map(call, lengths[:CHECKED_CALLS])
        assert_matches(_on_host(y), additions * GAIN * x, name="y")
    record = race_series(ours, torch, peers, lengths[CHECKED_CALLS:], SMALL_CALLS)
    return {"row": "y += gain * x", "shape": f"{LENGTHS[0]:,} to {LENGTHS[-1]:,}", "against": "cupy", **record}


def _rows(devices: Sequence[Device], torch: Any, shrink: int) -> Record:
    (shape,), fewest = shrunk((ASSIGN,), shrink), max(FEWEST_ROWS // shrink, 1)
    most = max(shape.rows, fewest + CHECKED_CALLS + values_needed(LARGE_CALLS))
    x, codebook = make_data(shape._replace(rows=most), "normal")
    counts = _drawn(range(fewest, most + 1), LARGE_CALLS)

    def on_device(rows: Tensor, codes: Tensor) -> Series:
        return lambda count: vq.assign(rows[:count], codes)

    ours, peers = {device: on_device(device.tensor(x), device.tensor(codebook)) for device in devices}, {}
    if torch:
        rows, codes = (torch.from_numpy(each).cuda() for each in (x, codebook))
        norms = codes.square().sum(1)
        peers["peer"] = lambda count: vq_assign.addmm_argmin(torch, rows[:count], codes, norms)
    for count in counts[:CHECKED_CALLS]:
        for call in ours.values():
            vq_assign.check_assignment(torch, x[:count], codebook, exact := _on_host(call(count)))
        if torch and np.mean(_on_host(peers["peer"](count)) != exact) > vq_assign.MAX_PEER_ERRORS:
            raise AssertionError("PyTorch's assignment is wrong for too many rows")
    record = race_series(ours, torch, peers, counts[CHECKED_CALLS:], LARGE_CALLS)
    sizes = f"{fewest:,} to {most:,} x {shape.code_dim}, {shape.num_codes:,} codes"
    return {"row": "assign", "shape": sizes, "against": "torch", **record}


def _images(devices: Sequence[Device], torch: Any, shrink: int) -> Record:
    batch, channels = max(BATCH // shrink, 1), max(CHANNELS * BATCH // max(shrink, BATCH), 1)
    values = _noise(batch * channels * SIDES[-1] ** 2)
    shapes = _drawn([(batch, channels, height, width) for height in SIDES for width in SIDES], SMALL_CALLS)

    def pooling(pool: Callable[..., Any], flat: Any) -> Series:
        return lambda shape: pool(flat[: math.prod(shape)].view(shape), 3, 2, 1)

    ours = {device: pooling(nn.max_pool2d, device.tensor(values)) for device in devices}
    peers = {"peer": pooling(torch.nn.functional.max_pool2d, torch.from_numpy(values).cuda())} if torch else {}
    planes = ([0, -1], [0, -1])
    for shape in shapes[:CHECKED_CALLS]:
        windows = [reference.fixed_windows(side, 3, 2, (1, 1)) for side in shape[2:]]
        expected, _ = reference.max_pool(values[: math.prod(shape)].reshape(shape)[planes], windows)
        for call in (*ours.values(), *peers.values()):
            assert_matches(_on_host(call(shape))[planes], expected, name="max 3/2/1")
    record = race_series(ours, torch, peers, shapes[CHECKED_CALLS:], SMALL_CALLS)
    sizes = f"{batch}x{channels}xHxW, {SIDES[0]} to {SIDES[-1]}"
    return {"row": "max 3/2/1", "shape": sizes, "against": "torch", **record}


def _noise(count: int) -> Any:
    return np.random.default_rng(0).standard_normal(count, np.float32)


def _drawn(choices: Sequence[Any], queued: int) -> list[Any]:
    """Enough of them for the checks and the race, and none twice."""
    places = np.random.default_rng(0).choice(len(choices), CHECKED_CALLS + values_needed(queued), replace=False)
    return [choices[place] for place in places.tolist()]


def _cupy_operands(cupy: Any, x: Any) -> tuple[Any, Any, Any]:
    return cupy.RawKernel(CUDA_SOURCE, "add_scaled"), cupy.asarray(x), cupy.asarray(np.zeros_like(x))


def _on_host(result: Any) -> Any:
    """The values of a Tensor of hostrt's or PyTorch's, or of CuPy's array."""
    if isinstance(result, Tensor):
        return result.numpy()
    return result.cpu().numpy() if hasattr(result, "cpu") else result.get()
