"""GELU's tanh formula as one `hostrt.function`, beside the same formula in eager PyTorch."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import hostrt
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.compare import assert_matches

COUNT, CHECKED_EVERY = 2**26, 61
SCALE, CUBIC = math.sqrt(2 / math.pi), 0.044715
SOURCE = f"float gelu(float x) {{ return 0.5 * x * (1 + tanh({SCALE} * (x + {CUBIC} * x * x * x))); }}"


def measure(bench: Bench) -> Iterator[Record]:
    x = np.random.default_rng(0).standard_normal(max(COUNT // bench.shrink, 1), np.float32)
    calls = bench.ours(hostrt.function(SOURCE), x)
    if bench.torch:
        calls["peer"] = partial(gelu, bench.torch, *bench.cuda(x))
    for name, call in calls.items():
        assert_matches(on_host(call())[::CHECKED_EVERY], gelu(np, x[::CHECKED_EVERY]), name=name, atol=1e-5)
    yield {"row": "gelu", "shape": x.shape, "direction": "forward", "times": bench.race(calls)}


def gelu(library: Any, x: Any) -> Any:
    return 0.5 * x * (1 + library.tanh(SCALE * (x + CUBIC * x**3)))
