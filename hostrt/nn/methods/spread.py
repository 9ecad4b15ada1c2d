"""The spread method, for the backward of large windows that barely overlap."""

import math

from hostrt.integers import ceil_div, even_share
from hostrt.nn.methods.method import VECTOR, Configuration, Method, repeats, vectors, windows_over
from hostrt.nn.problem import Launch, Problem


def _suits(problem: Problem) -> bool:
    barely_overlap = windows_over(problem.y, 1) <= 2 and problem.x.windows <= 2
    has_kernel = problem.operation == "avg" or problem.inner > 1
    return problem.backward and problem.suits_fast_axes and barely_overlap and has_kernel


def _lanes(problem: Problem) -> int:
    """The elements that a thread can store at once."""
    if problem.inner > 1:
        return math.gcd(problem.inner, VECTOR)
    return math.gcd(problem.x.inputs, VECTOR) if windows_over(problem.x, VECTOR) <= 2 else 1


def _preferred(problem: Problem) -> Configuration:
    return 256, 16, 4, problem.inner == 1 and _lanes(problem) < VECTOR


def _launch(problem: Problem, group_size: int, most_rows: int, most_slabs: int, staged: int) -> Launch | None:
    y, x, lanes = problem.y, problem.x, 1 if staged else _lanes(problem)
    columns, band_rows = x.inputs * problem.inner // lanes, min(ceil_div(y.stride, y.parts), y.inputs)
    if staged and columns > group_size:
        return None
    rows, bands = even_share(band_rows, most_rows), ceil_div((y.inputs + y.padding) * y.parts, y.stride)
    return problem.launch(
        "spread",
        columns_per_group=group_size - staged * (group_size % columns),
        piece_rows=rows,
        row_columns=columns,
        pieces=ceil_div(band_rows, rows),
        bands=bands,
        slabs=repeats(problem.outer * bands * columns, min(most_slabs, problem.outer)),
        lanes=lanes,
        group_size=group_size,
        stores=staged * vectors(rows * group_size, group_size),
    )


SPREAD = Method(
    {"group_size": range(64, 513, 32), "most_rows": (4, 8, 16), "most_slabs": (1, 2, 4, 8), "staged": (0, 1)},
    _suits,
    _preferred,
    _launch,
)
