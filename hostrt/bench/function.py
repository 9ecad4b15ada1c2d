"""GELU's tanh formula as one `hostrt.function`, beside the same formula in eager PyTorch."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import hostrt
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.compare import assert_matches

COUNT, CHECKED_EVERY, STEP = 2**26, 61, 1e-5
SCALE, CUBIC = math.sqrt(2 / math.pi), 0.044715
SOURCE = f"[Differentiable] float gelu(float x) {{ return 0.5 * x * (1 + tanh({SCALE} * (x + {CUBIC} * x * x * x))); }}"


def measure(bench: Bench) -> Iterator[Record]:
    """A record for the forward pass, and one for both passes."""
    x, gradient = np.random.default_rng(0).standard_normal((2, max(COUNT // bench.shrink, 1)), np.float32)
    function, some = hostrt.function(SOURCE), x[::CHECKED_EVERY].astype(np.float64)

    def both(x: Any, gradient: Any) -> Any:
        function(x)
        return function.backward(x, result_gradient=gradient)["x"]

    def both_in_torch(x: Any, gradient: Any) -> Any:
        return bench.torch.autograd.grad(gelu(bench.torch, x.requires_grad_()), x, gradient)[0]

    slopes = (gelu(np, some + STEP) - gelu(np, some - STEP)) / (2 * STEP)
    for direction, ours, peer, arrays, expected in (
        ("forward", function, partial(gelu, bench.torch), [x], gelu(np, some)),
        ("both", both, both_in_torch, [x, gradient], slopes * gradient[::CHECKED_EVERY]),
    ):
        calls = bench.ours(ours, *arrays) | ({"peer": partial(peer, *bench.cuda(*arrays))} if bench.torch else {})
        for name, call in calls.items():
            assert_matches(on_host(call())[::CHECKED_EVERY], expected, name=name, atol=1e-4)
        yield {"row": "gelu", "shape": x.shape, "direction": direction, "times": bench.race(calls)}


def gelu(library: Any, x: Any) -> Any:
    return 0.5 * x * (1 + library.tanh(SCALE * (x + CUBIC * x**3)))
