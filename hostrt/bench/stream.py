"""Array functions whose speed is that of the memory, beside PyTorch's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hostrt.bench.timing import Bench, Record, on_host
from hostrt.compare import assert_matches
from hostrt.integers import power_of_two_below

VALUES = 2**26


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each of five calls."""
    rows = power_of_two_below(int((VALUES / bench.shrink) ** 0.5))
    random, shape = np.random.default_rng(0), (rows, max(VALUES // bench.shrink // rows, 1))
    x, y = random.random((2, *shape), np.float32)
    flat, mask = x.ravel(), y.ravel() < 0.5
    yield _race(bench, "product", x * y, lambda x, y: x * y, x, y)
    yield _race(bench, "row sums", x.sum(1, np.float64), lambda x: x.sum(1), x)
    yield _race(bench, "column maxima", x.max(0), lambda x: x.max(0), x, in_torch=lambda x: x.amax(0))
    yield _race(bench, "cumsum", flat.cumsum(dtype=np.float64), lambda x: x.cumsum(0), flat)
    yield _race(bench, "x[mask]", flat[mask], lambda x, mask: x[mask], flat, mask)


def _race(
    bench: Bench, row: str, expected: Any, call: Callable[..., Any], *arrays: Any, in_torch: Any = None
) -> Record:
    calls = bench.ours(call, *arrays)
    for each in calls.values():
        assert_matches(on_host(each()), expected, name=row)
    if bench.torch:
        calls["torch"] = partial(in_torch or call, *bench.cuda(*arrays))
        assert_matches(on_host(calls["torch"]()), expected, name=row, rtol=1e-3)
    return {"row": row, "shape": arrays[0].shape, "times": bench.race(calls)}
