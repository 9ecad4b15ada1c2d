"""The operator calls that `hostrt tune` can tune, with data for them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hostrt import nn, vq
from hostrt.errors import ArgumentError
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import as_dtype, make_spec
from hostrt.runtime.storage import storage_bytes

POOLING = re.compile(r"(adaptive_)?(max|avg)_pool[123]d")
ASSIGN = "assign"


class Case(NamedTuple):
    """An operator's name, the shapes of its arrays, and its other arguments."""

    operator: str
    shapes: Mapping[str, tuple[int, ...]]
    options: Mapping[str, Any]
    dtype: str = "f32"
    layout: str = "contiguous"

    def __str__(self) -> str:
        shapes = ["x".join(map(str, shape)) for shape in self.shapes.values()]
        options = (f"{name}={value}" for name, value in self.options.items())
        return " ".join([*shapes, self.dtype, *[self.layout] * (self.layout != "contiguous"), *options])


def common_cases(shrink: int) -> list[Case]:
    """Layers of well-known image models, and codebooks of tokenizers, with 1/`shrink` of their usual batch."""
    batch, rows, stem = max(32 // shrink, 1), 2**16 // shrink, {"kernel_size": 3, "stride": 2, "padding": 1}
    layers: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
        ("max_pool2d", (64, 112, 112), stem),
        ("max_pool2d", (128, 112, 112), {"kernel_size": 2}),
        ("max_pool2d", (256, 20, 20), {"kernel_size": 5, "stride": 1, "padding": 2}),
        ("avg_pool2d", (256, 35, 35), stem | {"stride": 1}),
        ("adaptive_avg_pool2d", (2048, 7, 7), {"output_size": 1}),
    ]
    cases = [Case(name, {"x": (batch, *shape)}, options) for name, shape, options in layers]
    return cases + [Case(ASSIGN, {"x": (rows, width), "codebook": (1024, width)}, {}) for width in (8, 64, 256)]


def calls_of(device: Device, case: Case) -> Iterator[tuple[str, list[Callable[[], Any]]]]:
    """Each pass of a case by its name, on ordinary data and on data that shows any change in the order of a sum."""
    wanted = ("x", "codebook") if case.operator == ASSIGN else ("x",)
    if set(case.shapes) != set(wanted):
        raise ArgumentError(f"tune: {case.operator} needs a shape for {' and '.join(wanted)}, such as x=8,16,32,32")
    inputs = list(zip(*(_data(device, shape, case) for shape in map(case.shapes.get, wanted)), strict=True))
    if case.operator == ASSIGN:
        yield ASSIGN, [partial(vq.assign, *each, **{**case.options, "return_distances": True}) for each in inputs]
        return
    forward, backward = getattr(nn, case.operator), getattr(nn, f"{case.operator}_backward")
    passes = [partial(forward, x, **case.options) for (x,) in inputs]
    yield case.operator, list(passes)
    indices: list[list[Tensor]] = [[], []]
    if "max" in case.operator:
        passes = [partial(each, return_indices=True) for each in passes]
        yield f"{case.operator} with indices", list(passes)
        indices = [[each()[1]] for each in passes]
    gradients = _data(device, (indices[0][0] if indices[0] else passes[0]()).shape, case)
    window = {name: value for name, value in case.options.items() if name not in ("output_size", "return_indices")}
    operands = ((gradient, case.shapes["x"], *own) for gradient, own in zip(gradients, indices, strict=True))
    yield f"{case.operator}_backward", [partial(backward, *each, **window) for each in operands]


def _data(device: Device, shape: Any, case: Case) -> list[Tensor]:
    storage_bytes(make_spec(shape, case.dtype, case.layout), device.info)  # refused before the host makes it
    rng = np.random.default_rng(math.prod(shape))
    ordinary = rng.standard_normal(shape, np.float32)
    cancelling = np.where(rng.random(shape, np.float32) < 0.5, np.copysign(2**14, ordinary), ordinary / 2**8)
    return [device.tensor(each, as_dtype(case.dtype), layout=case.layout) for each in (ordinary, cancelling)]
