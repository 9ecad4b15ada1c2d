"""Pooling of every kind on seeded random shapes, each pass beside a plain copy of as many bytes."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt import nn
from hostrt.bench.timing import LARGE_CALLS, Bench, Record
from hostrt.compare import assert_matches
from hostrt.integers import ceil_div
from hostrt.operators.kernels import builtin
from hostrt.runtime import Tensor
from hostrt.runtime.spec import CHANNELS_LAST, CONTIGUOUS
from hostrt.testing.references import pooling as reference

CASES, INPUT_BYTES = 36, 3 * 2**26
DISTINCT_VALUES = 2**22
# Cases take these in turn. What is listed more than once, here and below, is that much more common.
FAMILIES: tuple[str, ...] = ("max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool") * 2
FAMILIES += ("max_pool", "avg_pool", "lp_pool", "max_unpool")
RANKS, DTYPES, LAYOUTS = (1, 2, 2, 2, 3), ("f32", "f32", "f16", "bf16"), (CONTIGUOUS, CONTIGUOUS, CHANNELS_LAST)
CHANNELS = 3, 24, 32, 64, 64, 96, 128, 192, 256, 512
# By rank: the range of a side, and the kernels.
SIDES = {1: (50, 4000), 2: (7, 230), 3: (7, 60)}
KERNELS = {1: (2, 2, 3, 3, 4, 5, 8, 16), 2: (2, 2, 2, 3, 3, 3, 3, 4, 5, 7, 9), 3: (2, 2, 3)}
NORM = 2


class Case(NamedTuple):
    family: str
    dtype: str
    layout: str
    shape: tuple[int, ...]
    window: tuple[int, ...]  # the kernel, stride and padding, or else each axis's bins

    @property
    def windows(self) -> list[list[reference.Window]]:
        if "adaptive" in self.family:
            return list(map(reference.adaptive_windows, self.shape[2:], self.window))
        kernel, stride, padding = self.window
        return [reference.fixed_windows(size, kernel, stride, (padding, padding)) for size in self.shape[2:]]

    @property
    def pooled_count(self) -> int:
        return math.prod((*self.shape[:2], *map(len, self.windows)))

    @property
    def label(self) -> str:
        joint = "x" if "adaptive" in self.family else "/"
        return f"{self.family}{len(self.shape) - 2}d {joint.join(map(str, self.window))}"

    def operator(self, suffix: str = "", family: str = "") -> Any:
        return getattr(nn, f"{family or self.family}{len(self.shape) - 2}d{suffix}")


def draw(number: int, shrink: int = 1) -> Case:
    """The case of that number, which is the same on every run."""
    generator, family = random.Random(number), FAMILIES[number % len(FAMILIES)]
    rank, dtype = generator.choice(RANKS), generator.choice(DTYPES)
    layout, channels = generator.choice(LAYOUTS), generator.choice(CHANNELS)
    kernel, (shortest, longest) = generator.choice(KERNELS[rank]), SIDES[rank]
    side = shortest * (longest / shortest) ** generator.random()
    spatial = [max(round(side * generator.uniform(0.8, 1.25)), kernel) for _ in range(rank)]
    stride = kernel if family == "max_unpool" else generator.choice([1, 2, 2, kernel, kernel])
    padding = generator.choice([0, kernel // 2]) if stride < kernel and family != "lp_pool" else 0
    window: tuple[int, ...] = kernel, stride, padding
    if "adaptive" in family:  # a third are global
        step = max(side ** generator.uniform(0.2, 1.4), 2)
        window = tuple(max(round(size / step), 1) for size in spatial)
    planes = INPUT_BYTES // shrink // (4 if dtype == "f32" else 2) // math.prod(spatial)
    channels = max(min(channels, planes), 1)
    return Case(family, dtype, layout, (max(planes // channels, 1), channels, *spatial), window)


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each pass of each case."""
    cases = [draw(number, bench.shrink) for number in range(CASES)]
    # Enough for any operand, and for a copy of all the bytes of any pass.
    needed = max(max(math.prod(each.shape), each.pooled_count) * (1 + (each.dtype == "f32")) for each in cases)
    host = np.random.default_rng(0).standard_normal(min(needed, DISTINCT_VALUES), np.float32)
    noises = [device.empty((ceil_div(needed, host.size), host.size)) for device in bench.devices]
    for noise in noises:
        noise[:] = noise.device.tensor(host)
    # All are compiled and checked first, so that the GPU need be warmed up only once.
    for case, noise in itertools.product(cases, noises):
        _check(case, calls_of(case, noise))
    bench.warm_up(noises[0].copy, noises[0].device.wait)
    for case in cases:
        passes = [calls_of(case, noise) for noise in noises]
        for direction, call in passes[0].items():
            times = {
                noise.device.backend: bench.time(each[direction], bench.queued(LARGE_CALLS), noise.device)
                for noise, each in zip(noises, passes, strict=True)
            }
            form, nbytes = case.dtype + " channels-last" * (case.layout == CHANNELS_LAST), moved_bytes(call)
            record = {"form": form, "row": case.label, "shape": case.shape, "direction": direction, "bytes": nbytes}
            yield record | {"times": times | {"copy": _time_copy(bench, noises[-1], nbytes // 8)}}


def calls_of(case: Case, noise: Tensor) -> dict[str, "partial[Any]"]:
    """Each pass of a case, on values from `noise`."""

    def values(shape: tuple[int, ...]) -> Any:
        return noise.view(noise.size)[: math.prod(shape)].astype(case.dtype).view(shape, layout=case.layout)

    x, forward, backward = values(case.shape), case.operator(), case.operator("_backward")
    window: Any = [case.window] if "adaptive" in case.family else case.window
    if case.family == "max_unpool":
        pooled, indices = case.operator(family="max_pool")(x, *window, return_indices=True)
        unpool = partial(forward, pooled, indices, *window, case.shape[2:])
        return {"forward": unpool, "backward": partial(backward, x, indices)}
    window = (NORM, *window[:2]) if case.family == "lp_pool" else window
    calls = {"forward": partial(forward, x, *window)}
    operands = [values(calls["forward"]().shape), x if case.family == "lp_pool" else case.shape]
    if "max" in case.family:
        calls["with indices"] = partial(forward, x, *window, return_indices=True)
        operands.append(calls["with indices"]()[1])
    return calls | {"backward": partial(backward, *operands, *window * ("adaptive" not in case.family))}


def moved_bytes(call: "partial[Any]") -> int:
    """With each input read once and each output written once."""
    results = call()
    tensors = *call.args, *(results if isinstance(results, tuple) else [results])
    return sum(each.nbytes for each in tensors if isinstance(each, Tensor))


def _time_copy(bench: Bench, noise: Tensor, words: int) -> dict[str, float]:
    device, source = noise.device, noise.view(noise.size, np.uint32)[:words]
    copy = partial(device.dispatch, builtin("copy_words"), source=source, result=source.copy(), count=words)
    times = [bench.time(copy, bench.queued(LARGE_CALLS), device)]
    if torch := bench.torch:
        pair = torch.randn(2, words + -words % 64, device="cuda")
        times.append(bench.time(partial(pair[0].copy_, pair[1]), LARGE_CALLS))
    return {clock: min(each[clock] for each in times) for clock in ("wall", "gpu")}


def _check(case: Case, calls: dict[str, "partial[Any]"]) -> None:
    """The first and the last plane of every result, against NumPy."""

    def ends(tensor: Tensor) -> Any:
        return np.stack([tensor[0, 0].numpy(), tensor[-1, -1].numpy()])

    def by_axis(pool: Callable[[Any, int, Any], Any], array: Any) -> Any:
        """Every kind of pooling is one along each axis in turn, which the references do far sooner."""
        for axis, windows in enumerate(case.windows, 1):
            array = np.moveaxis(pool(np.moveaxis(array, axis, -1), case.shape[1 + axis], [windows]), -1, axis)
        return array

    means = partial(by_axis, lambda array, _, windows: reference.avg_pool(array, windows))
    shares = partial(by_axis, lambda array, size, w: reference.avg_pool_backward(array, (*array.shape[:-1], size), w))
    x, gradient = (ends(calls[name].args[0]).astype(np.float64) for name in ("forward", "backward"))
    if case.family == "max_unpool":
        indices = ends(calls["forward"].args[1])
        expected = _sent(x, indices, gradient.shape), reference.max_unpool_backward(gradient, indices, x.ndim - 1)
    elif "max" in case.family:
        maxima = by_axis(lambda array, _, windows: reference.max_pool(array, windows)[0], x)
        values, indices = map(ends, calls["with indices"]())
        for each in (values, reference.max_unpool_backward(x, indices, x.ndim - 1)):
            assert_matches(each, maxima, name=case.label, rtol=0, atol=0)
        expected = maxima, _sent(gradient, indices, x.shape)
    elif case.family == "lp_pool":
        taps = case.window[0] ** (x.ndim - 1)
        norms = (taps * means(x**NORM)) ** (1 / NORM)
        expected = norms, shares(gradient * taps * norms ** (1 - NORM)) * x ** (NORM - 1)
    else:
        expected = means(x), shares(gradient)
    for name, wanted in zip(("forward", "backward"), expected, strict=True):
        assert_matches(ends(calls[name]()), wanted, name=f"{case.label} {name}", atol=2e-5)


def _sent(values: Any, indices: Any, shape: tuple[int, ...]) -> Any:
    """The sum of the values that name each position of their plane."""
    sums = [np.bincount(i.ravel(), v.ravel(), math.prod(shape[1:])) for i, v in zip(indices, values, strict=True)]
    return np.reshape(sums, shape)
