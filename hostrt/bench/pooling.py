"""The pooling suite: each row forward and backward, against the time that its bytes take to move."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt import nn
from hostrt.bench.timing import Call, Record, race
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS, DTYPES, empty_array, make_spec, stored_order
from hostrt.testing.compare import assert_matches
from hostrt.testing.references import pooling as reference


class Row(NamedTuple):
    label: str
    operator: str
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]  # as both hostrt and PyTorch take them

    @property
    def is_max(self) -> bool:
        return "max" in self.operator

    @property
    def is_adaptive(self) -> bool:
        return "adaptive" in self.operator


SUITE = (
    Row("max 3/2/1", "max_pool2d", (64, 64, 112, 112), (3, 2, 1)),
    Row("max 2/2/0", "max_pool2d", (16, 64, 224, 224), (2, 2, 0)),
    Row("max 3/1/1", "max_pool2d", (64, 256, 56, 56), (3, 1, 1)),
    Row("max 13/1/6", "max_pool2d", (64, 512, 40, 40), (13, 1, 6)),
    Row("avg 2/2/0", "avg_pool2d", (64, 256, 56, 56), (2, 2, 0)),
    Row("avg 3/1/1", "avg_pool2d", (128, 288, 35, 35), (3, 1, 1, False, False)),
    Row("adaptive avg to 1", "adaptive_avg_pool2d", (512, 2048, 7, 7), (1,)),
    Row("adaptive avg to 6", "adaptive_avg_pool2d", (16, 512, 65, 65), (6,)),
    Row("adaptive max to 7", "adaptive_max_pool2d", (128, 512, 30, 30), (7,)),
    Row("max 3d 2/2/0", "max_pool3d", (8, 64, 32, 56, 56), (2, 2, 0)),
)
FORMS = {"f32": ("f32", CONTIGUOUS), "f32 channels-last": ("f32", CHANNELS_LAST), "f16": ("f16", CONTIGUOUS)}
PEERS = ("eager", "compile")
DIRECTIONS = ("forward", "backward")


def measure(
    devices: Sequence[Device], torch: Any, shrink: int, *, bandwidth: float, compiled: bool
) -> Iterator[Record]:
    """A record for each row, form and direction, with the seconds that each contender takes.

    `torch` is PyTorch with a GPU, or None. `shrink` divides the number of planes.
    """
    rows = [row._replace(shape=_shrunk(row.shape, shrink)) for row in SUITE]
    noise = np.random.default_rng(0).standard_normal(max(math.prod(row.shape) for row in rows), np.float32)
    for form, (dtype, layout) in FORMS.items():
        values = noise.astype(DTYPES[dtype], copy=False)
        for row in rows:
            x = arrange(values, row.shape, layout)
            pooled = (*row.shape[:2], *map(len, _windows(row)))
            gradient = arrange(values[-math.prod(pooled) :], pooled, layout)
            nbytes = x.nbytes + gradient.nbytes
            floors = nbytes / bandwidth, (nbytes + 4 * gradient.size * row.is_max) / bandwidth
            times = _race(devices, torch, row, x, gradient, layout, compiled)
            for direction, floor, record in zip(DIRECTIONS, floors, times, strict=True):
                yield {
                    "row": row.label,
                    "shape": row.shape,
                    "form": form,
                    "direction": direction,
                    "floor": floor,
                    "times": record,
                }


def _race(
    devices: Sequence[Device], torch: Any, row: Row, x: Any, gradient: Any, layout: str, compiled: bool
) -> list[Record]:
    ours = {device: calls(device, row, x, gradient, layout) for device in devices}
    peers = {}
    if torch:
        operands = [torch.from_numpy(array).cuda() for array in (x, gradient)]
        peers = {name: torch_calls(torch, row, *operands, compiled=name == "compile") for name in PEERS[: 1 + compiled]}
        for call in itertools.chain(*peers.values()):
            call()
    checks = _against_torch(torch, row, *operands) if torch else _against_reference(row, x, gradient)
    for pair in ours.values():
        for call, check in zip(pair, checks, strict=True):
            check(call())
    return [
        race(
            {device: pair[direction] for device, pair in ours.items()},
            torch,
            {name: pair[direction] for name, pair in peers.items()},
            warm=direction == 0,
        )
        for direction in range(len(DIRECTIONS))
    ]


def arrange(values: Any, shape: tuple[int, ...], layout: str) -> Any:
    """The first of `values`, as an array of this shape and layout."""
    stored = stored_order(empty_array(make_spec(shape, values.dtype, layout)), layout)
    array = values[: stored.size].reshape(stored.shape)
    return np.moveaxis(array, -1, 1) if layout == CHANNELS_LAST else array


def calls(device: Device, row: Row, x: Any, gradient: Any, layout: str) -> tuple[Call, Call]:
    """The forward and the backward, with their inputs on the device."""
    forward = partial(getattr(nn, row.operator), device.tensor(x, layout=layout), *row.arguments)
    indices = [forward(return_indices=True)[1]] if row.is_max else []
    operands = device.tensor(gradient, layout=layout), row.shape, *indices
    return forward, partial(getattr(nn, f"{row.operator}_backward"), *operands, *row.arguments * (not row.is_adaptive))


def torch_calls(torch: Any, row: Row, x: Any, gradient: Any, *, compiled: bool) -> tuple[Call, Call]:
    """The same for PyTorch. The backward is autograd's, from a forward that has already run."""

    def pool(tensor: Any) -> Any:
        return getattr(torch.nn.functional, row.operator)(tensor, *row.arguments)

    function = pool
    if compiled:
        torch.compiler.reset()
        torch._functorch.config.donated_buffer = False  # or the backward could run only once
        function = torch.compile(pool, dynamic=False)
    leaf = x.detach().requires_grad_()
    output = function(leaf)
    return partial(function, x), lambda: torch.autograd.grad(output, leaf, gradient, retain_graph=True)[0]


def _against_torch(torch: Any, row: Row, x: Any, gradient: Any) -> list[Any]:
    """Checks of the whole results against PyTorch's in f32 NCHW.

    On CUDA, PyTorch 2.11's channels-last backward of avg 3/1/1 is wrong.
    """
    operands = x.float().contiguous(), gradient.float().contiguous()

    def check(expected: Any, result: Tensor) -> None:
        actual = torch.from_numpy(result.numpy()).cuda().float()
        torch.testing.assert_close(actual, expected, rtol=1e-5 if x.itemsize == 4 else 1e-3, atol=2e-5)

    return [partial(check, call()) for call in torch_calls(torch, row, *operands, compiled=False)]


def _against_reference(row: Row, x: Any, gradient: Any) -> list[Any]:
    """Checks of the first and last plane against NumPy."""
    planes = ([0, -1], [0, -1])
    sample, shares, windows = x[planes], gradient[planes], _windows(row)
    if row.is_max:
        forward, indices = reference.max_pool(sample, windows)
        backward = reference.max_pool_backward(shares, sample.shape, indices, windows)
    else:
        counts_padding = row.arguments[4:] != (False,)
        forward = reference.avg_pool(sample, windows, counts_padding)
        backward = reference.avg_pool_backward(shares, sample.shape, windows, counts_padding)

    def check(expected: Any, result: Tensor) -> None:
        assert_matches(result.numpy()[planes], expected, name=row.label, atol=2e-5)

    return [partial(check, forward), partial(check, backward)]


def _windows(row: Row) -> list[list[reference.Window]]:
    if row.is_adaptive:
        return [reference.adaptive_windows(size, row.arguments[0]) for size in row.shape[2:]]
    kernel, stride, padding = row.arguments[:3]
    return [reference.fixed_windows(size, kernel, stride, (padding, padding)) for size in row.shape[2:]]


def _shrunk(shape: tuple[int, ...], shrink: int) -> tuple[int, ...]:
    batch = max(shape[0] // shrink, 1)
    return batch, max(shape[0] * shape[1] // shrink // batch // 4, 1) * 4, *shape[2:]
