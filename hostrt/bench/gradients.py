"""Derived backward kernels, beside ones written by hand for the same forward kernels."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import hostrt
from hostrt.bench.timing import LARGE_CALLS, Bench, Record
from hostrt.compare import assert_matches

COUNTS, WEIGHTS = {"stencil": 2**26, "shared_weights": 2**24}, 16


def measure(bench: Bench) -> Iterator[Record]:
    kernels, random = hostrt.compile(Path(__file__).with_name("derived.slang")), np.random.default_rng(0)
    for name, whole in COUNTS.items():
        count = max(whole // bench.shrink, 1)
        arrays = dict(zip(("source", "result_gradient"), random.random((2, count), np.float32), strict=True))
        arrays |= {"weights": random.standard_normal(WEIGHTS, np.float32)} if name == "shared_weights" else {}
        times = {}
        for device in bench.devices:
            tensors = {key: device.tensor(each) for key, each in arrays.items()}
            derived = partial(kernels.find(name).backward, **tensors)
            by_hand = partial(_by_hand, kernels.find(f"{name}_by_hand"), **tensors)
            for (key, found), expected in zip(derived().items(), by_hand(), strict=True):
                assert_matches(found, expected, name=key, rtol=1e-3, atol=1e-4)
            bench.warm_up(derived, device.wait)
            for title, call in ((device.backend, derived), (f"by hand {device.backend}", by_hand)):
                times[title] = bench.time(call, LARGE_CALLS, device)
        yield {"row": name.replace("_", " "), "shape": (count,), "direction": "backward", "times": times}


@hostrt.operator
def _by_hand(kernel: hostrt.Kernel, /, **tensors: hostrt.Tensor) -> tuple[hostrt.Tensor, ...]:
    """A kernel leaves each workgroup's sums for the weights, so that it needs no atomics."""
    found = kernel(**tensors)
    return (found[0], found[1].sum(0)) if "weights" in tensors else (found,)
