"""The ring method, for the backward of maxima with channels last whose windows overlap a lot."""

from hostrt.integers import ceil_div, even_share, round_up
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, Method, windows_over
from hostrt.nn.problem import KernelCall, Problem, axis_scalars, fast_divisors, specialized

OPTIONS = {"group_size": (32, 64, 128), "columns": (2, 4, 5, 6, 8)}
# What a thread's registers hold, and the rows that keep it within the loop iterations that some drivers allow.
MAX_WINDOWS_PER_THREAD, MAX_BAND_ROWS = 64, 64


def _suits(problem: Problem) -> bool:
    if not (problem.backward and problem.operation == "max" and problem.inner > 1):
        return False
    is_fixed = problem.suits_fast_axes and not problem.is_adaptive and problem.y.extent <= MAX_BAND_ROWS
    has_reciprocal = problem.y.extent < problem.y.extent * problem.x.inputs**2 < 2**32
    return is_fixed and has_reciprocal


def _call(problem: Problem, group_size: int, columns: int) -> KernelCall | None:
    y, x, lanes = problem.y, problem.x, 1 if problem.result_type == "f32" or problem.inner % 2 else 2
    columns = round_up(columns, x.stride)
    if windows_over(x, columns) * lanes > MAX_WINDOWS_PER_THREAD:
        return None
    lane_groups, strips = problem.inner // lanes, ceil_div(x.inputs, columns)
    threads = problem.outer * lane_groups * strips
    band_rows = even_share(y.inputs, min(max(y.inputs * threads // THREADS_TO_FILL_A_GPU, y.taps), MAX_BAND_ROWS))
    bands = ceil_div(y.inputs, band_rows)
    kernel = specialized("ring", problem, group_size=group_size, lanes=lanes, columns=columns)
    scalars = {"band_rows": band_rows, "threads": threads * bands, **axis_scalars("y", y), **axis_scalars("x", x)}
    scalars |= fast_divisors(lane_groups=lane_groups, strips=strips, bands=bands)
    return KernelCall(kernel, scalars, *problem.image_shapes())


RING = Method(OPTIONS, _suits, lambda _: (64, 5), _call)
