"""The ring method, for the backward of maxima with channels last whose windows overlap a lot."""

import math

from hostrt.integers import ceil_div, even_share, round_up
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, Method, windows_over
from hostrt.nn.problem import Launch, Problem

OPTIONS = {"group_size": (32, 64, 128), "columns": (2, 4, 5, 6, 8)}
# What a thread's registers hold, and the rows that keep it within the loop iterations that some drivers allow.
MAX_WINDOWS_PER_THREAD, MAX_BAND_ROWS = 64, 64


def _suits(problem: Problem) -> bool:
    is_fixed = problem.suits_fast_axes and not problem.is_adaptive and problem.y.extent <= MAX_BAND_ROWS
    has_reciprocal = problem.y.extent < problem.y.extent * problem.x.inputs**2 < 2**32
    return problem.backward and problem.operation == "max" and problem.inner > 1 and is_fixed and has_reciprocal


def _launch(problem: Problem, group_size: int, columns: int) -> Launch | None:
    y, x, lanes = problem.y, problem.x, 1 if problem.result_type == "f32" or problem.inner % 2 else 2
    columns = round_up(columns, x.stride)
    if windows_over(x, columns) * lanes > MAX_WINDOWS_PER_THREAD:
        return None
    digits = {"lane_groups": problem.inner // lanes, "strips": ceil_div(x.inputs, columns)}
    threads = problem.outer * math.prod(digits.values())
    band_rows = even_share(y.inputs, min(max(y.inputs * threads // THREADS_TO_FILL_A_GPU, y.taps), MAX_BAND_ROWS))
    bands, shape = ceil_div(y.inputs, band_rows), {"group_size": group_size, "lanes": lanes, "columns": columns}
    return problem.launch("ring", band_rows=band_rows, bands=bands, threads=threads * bands, **digits, **shape)


RING = Method(OPTIONS, _suits, lambda _: (64, 5), _launch)
