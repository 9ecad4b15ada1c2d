"""Arithmetic on so few values that the host's time is all there is, beside PyTorch's."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from hostrt.bench.timing import SMALL_CALLS, Bench, Record, on_host, values_needed
from hostrt.compare import assert_matches

LENGTH = 1000


def measure(bench: Bench) -> Iterator[Record]:
    """`x + y` again and again, and `x * t` with a t that never repeats."""
    x, y = np.random.default_rng(0).standard_normal((2, LENGTH), np.float32)
    sums, products = bench.ours(operator.add, x, y), bench.ours(operator.mul, x)
    if bench.torch:
        sums["torch"], products["torch"] = (
            partial(operator.add, *bench.cuda(x, y)),
            partial(operator.mul, *bench.cuda(x)),
        )
    for name in sums:
        assert_matches(on_host(sums[name]()), x + y, name="x + y")
        assert_matches(on_host(products[name](0.3)), x * 0.3, name="x * t")
    yield {"row": "x + y", "shape": (LENGTH,), "times": bench.race(sums, SMALL_CALLS)}
    factors = np.random.default_rng(0).uniform(0.5, 1.5, values_needed(SMALL_CALLS)).tolist()
    yield {"row": "x * t", "shape": (LENGTH,), **bench.race_series(products, factors, SMALL_CALLS)}
