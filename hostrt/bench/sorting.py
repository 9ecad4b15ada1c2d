"""`ops.sort` beside CuPy's, and `ops.argsort` beside PyTorch's stable one, whose indices are int64."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hostrt import ops
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.testing.references.sorting import assert_same_bits

KEYS = 2**26


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each function. The time of its "peer" is that of the library named under "against"."""
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, max(KEYS // bench.shrink, 1), np.int32)
    # Sorting each key with its index behind it is much quicker than NumPy's stable argsort.
    pairs = np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys)))
    for function, expected, against in ((ops.sort, pairs >> 32, "cupy"), (ops.argsort, pairs, "torch")):
        calls = dict(bench.ours(function, keys))
        if against == "torch" and bench.torch:
            calls["peer"] = partial(bench.torch.argsort, *bench.cuda(keys), stable=True)
        elif cupy := bench.library("cupy"):
            calls["peer"] = partial(cupy.sort, cupy.asarray(keys))
        for call in calls.values():
            assert_same_bits(on_host(call()).astype(np.int32), expected.astype(np.int32))
        yield {"row": function.__name__, "shape": keys.shape, "against": against, "times": bench.race(calls)}
