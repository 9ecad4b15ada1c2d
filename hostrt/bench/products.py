"""`ops.matmul` beside PyTorch's, which calls cuBLAS. One row times a matrix is also timed beside a copy."""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import numpy as np

from hostrt.bench.timing import Bench, Record, on_host
from hostrt.testing.references.products import assert_product

# Rows, inner size and columns.
PRODUCTS = ((4096, 4096, 4096), (8192, 768, 3072))
ONE_ROW = (1, 8192, 8192)
DTYPES = {"f32": np.float32, "f16": np.float16}
MIN_SIZE, CHECKED_ROWS = 64, 8


def measure(bench: Bench) -> Iterator[Record]:
    """A record for each shape and dtype."""
    for form in DTYPES:
        for shape in PRODUCTS:
            yield _record(bench, form, shape, False)


def measure_row(bench: Bench) -> Iterator[Record]:
    """A record for each dtype and order of the matrix. Its "copy" reads and writes as many bytes as the matrix has."""
    for form, dtype in DTYPES.items():
        for is_transposed in (False, True):
            record = _record(bench, form, ONE_ROW, is_transposed)
            _, steps, columns = record["shape"]
            count = steps * columns * np.dtype(dtype).itemsize // 8
            record["times"]["copy"] = bench.time_copy(np.random.default_rng(0).integers(2**32, size=count, dtype="u4"))
            yield record


def _record(bench: Bench, form: str, shape: tuple[int, ...], is_transposed: bool) -> Record:
    rows, steps, columns = (min(max(size // bench.shrink, MIN_SIZE), size) for size in shape)
    random, stored = np.random.default_rng(0), (columns, steps) if is_transposed else (steps, columns)
    x, y = (random.standard_normal(each, np.float32).astype(DTYPES[form]) for each in ((rows, steps), stored))
    operands: dict[str, list[Any]] = {each.backend: [each.tensor(x), each.tensor(y)] for each in bench.devices}
    if bench.torch:
        operands["torch"] = bench.cuda(x, y)
    calls = {
        name: partial(matmul, left, right.T if is_transposed else right) for name, (left, right) in operands.items()
    }
    sample = np.linspace(0, rows - 1, CHECKED_ROWS, dtype=int)
    for name, call in calls.items():
        # PyTorch's float32 is checked too, which would fail with TF32. Its float16 may round partial sums.
        if (name, form) != ("torch", "f16"):
            assert_product(on_host(call())[sample], x[sample], y.T if is_transposed else y)
    case = {"form": form, "row": "x @ y.T" if is_transposed else "x @ y", "shape": (rows, steps, columns)}
    return {**case, "times": bench.race(calls)}
