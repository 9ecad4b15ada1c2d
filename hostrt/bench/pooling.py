"""The pooling suites. The main one has each row forward and backward, beside a plain copy of as many bytes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt import nn
from hostrt.bench.timing import SMALL_CALLS, Bench, Call, Record
from hostrt.compare import assert_matches
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS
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
    def windows(self) -> list[list[reference.Window]]:
        if "adaptive" in self.operator:
            return [reference.adaptive_windows(size, self.arguments[0]) for size in self.shape[2:]]
        kernel, stride, padding = self.arguments[:3]
        return [reference.fixed_windows(size, kernel, stride, (padding, padding)) for size in self.shape[2:]]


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
    Row("max 3/2/1, odd", "max_pool2d", (64, 64, 113, 113), (3, 2, 1)),
    Row("avg 2/2/0, odd", "avg_pool2d", (64, 256, 55, 55), (2, 2, 0)),
    Row("max 5/1/2, odd", "max_pool2d", (128, 512, 27, 27), (5, 1, 2)),
)
# Forward calls in which the host's share is large: the smallest there is, and layers of real networks.
CALL = (Row("max 2/2/0", "max_pool2d", (1, 1, 8, 8), (2, 2, 0)),)
LAYERS = (
    Row("max 3/2/1", "max_pool2d", (4, 64, 112, 112), (3, 2, 1)),
    Row("max 5/1/2", "max_pool2d", (1, 512, 20, 20), (5, 1, 2)),
    Row("avg 2/2/0", "avg_pool2d", (32, 256, 28, 28), (2, 2, 0)),
    Row("adaptive avg to 1", "adaptive_avg_pool2d", (64, 1280, 7, 7), (1,)),
)
FORMS = {"f32": ("f32", CONTIGUOUS), "f32 channels-last": ("f32", CHANNELS_LAST), "f16": ("f16", CONTIGUOUS)}
PEERS = ("eager", "compile")
DIRECTIONS = ("forward", "backward")


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each row, form and direction. Its "copy" is the fastest of the contenders' own."""
    rows = [row._replace(shape=_shrunk(row.shape, bench.shrink)) for row in SUITE]
    noise = np.random.default_rng(0).standard_normal(max(math.prod(row.shape) for row in rows), np.float32)
    copies: dict[int, Record] = {}
    for form, (dtype, layout) in FORMS.items():
        values = noise.astype(DTYPES[dtype], copy=False)
        for row in rows:
            x = _arranged(values, row.shape, layout)
            pooled = (*row.shape[:2], *map(len, row.windows))
            gradient = _arranged(values[-math.prod(pooled) :], pooled, layout)
            times = _race(bench, row, x, gradient, layout)
            for direction, record in zip(DIRECTIONS, times, strict=True):
                # Each input is read once and each output written once, with int32 indices in a max backward.
                nbytes = x.nbytes + gradient.nbytes + 4 * gradient.size * (row.is_max and direction == "backward")
                if nbytes not in copies:
                    copies[nbytes] = bench.time_copy(np.resize(noise, nbytes // 8).view(np.uint32))
                case = {"form": form, "row": row.label, "shape": row.shape, "direction": direction}
                yield {**case, "bytes": nbytes, "times": record | {"copy": copies[nbytes]}}


def measure_forward(rows: Sequence[Row], bench: Bench) -> Iterator[Record]:
    """A record for each row's forward in f32, beside PyTorch's."""
    for row in rows:
        row = row._replace(shape=min(_shrunk(row.shape, bench.shrink), row.shape))
        x = np.random.default_rng(0).standard_normal(row.shape, np.float32)
        forward = getattr(nn, row.operator)
        calls = {device.backend: partial(forward, device.tensor(x), *row.arguments) for device in bench.devices}
        expected = reference.max_pool(x, row.windows)[0] if row.is_max else reference.avg_pool(x, row.windows)
        for call in calls.values():
            assert_matches(call(), expected, name=row.label, atol=2e-5)
        if bench.torch:
            calls["torch"] = partial(getattr(bench.torch.nn.functional, row.operator), *bench.cuda(x), *row.arguments)
        yield {"row": row.label, "shape": row.shape, "times": bench.race(calls, SMALL_CALLS)}


def _race(bench: Bench, row: Row, x: Any, gradient: Any, layout: str) -> list[Record]:
    ours, peers = {device.backend: _calls(device, row, x, gradient, layout) for device in bench.devices}, {}
    if torch := bench.torch:
        operands = bench.cuda(x, gradient)
        for name in PEERS[: 1 + bench.compiles]:
            peers[name] = _torch_calls(torch, row, *operands, compiled=name == "compile")
        for call in itertools.chain(*peers.values()):
            call()
    checks = _against_torch(torch, row, *operands) if torch else _against_reference(row, x, gradient)
    for pair in ours.values():
        for call, check in zip(pair, checks, strict=True):
            check(call())
    return [bench.race({name: pair[at] for name, pair in (ours | peers).items()}) for at in range(len(DIRECTIONS))]


def _arranged(values: Any, shape: tuple[int, ...], layout: str) -> Any:
    """The first of `values`, as an array of this shape and layout."""
    own = values[: math.prod(shape)]
    return np.moveaxis(own.reshape(shape[0], *shape[2:], -1), -1, 1) if layout == CHANNELS_LAST else own.reshape(shape)


def _calls(device: Device, row: Row, x: Any, gradient: Any, layout: str) -> tuple[Call, Call]:
    """The forward and the backward, with their inputs on the device."""
    forward = partial(getattr(nn, row.operator), device.tensor(x, layout=layout), *row.arguments)
    indices = [forward(return_indices=True)[1]] if row.is_max else []
    operands = device.tensor(gradient, layout=layout), row.shape, *indices
    window = () if "adaptive" in row.operator else row.arguments
    return forward, partial(getattr(nn, f"{row.operator}_backward"), *operands, *window)


def _torch_calls(torch: Any, row: Row, x: Any, gradient: Any, *, compiled: bool) -> tuple[Call, Call]:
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

    return [partial(check, call()) for call in _torch_calls(torch, row, *operands, compiled=False)]


def _against_reference(row: Row, x: Any, gradient: Any) -> list[Any]:
    """Checks of the first and last plane against NumPy."""
    planes = ([0, -1], [0, -1])
    sample, shares, windows = x[planes], gradient[planes], row.windows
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


def _shrunk(shape: tuple[int, ...], shrink: int) -> tuple[int, ...]:
    """With fewer planes."""
    batch = max(shape[0] // shrink, 1)
    return batch, max(shape[0] * shape[1] // shrink // batch // 4, 1) * 4, *shape[2:]
