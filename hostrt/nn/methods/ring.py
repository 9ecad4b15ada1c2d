"""The ring method, for the backward of maxima with channels last whose windows overlap a lot."""

from hostrt.integers import ceil_div, even_share
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, Configuration, Method, windows_over
from hostrt.nn.problem import Launch, Problem

# What a thread's registers hold, and the rows that keep it within the loop iterations that some drivers allow.
MAX_WINDOWS_PER_THREAD, MAX_BAND_ROWS = 64, 128


def _suits(problem: Problem) -> bool:
    return problem.backward and problem.operation == "max" and problem.inner > 1 and problem.suits_fast_axes


def _preferred(problem: Problem) -> Configuration:
    return 64, 8, 1


def _launch(problem: Problem, group_size: int, columns: int, lanes: int) -> Launch | None:
    y, x = problem.y, problem.x
    candidates, strips = min(windows_over(x, columns), x.outputs), ceil_div(x.inputs, columns)
    if problem.inner % lanes or candidates * lanes > MAX_WINDOWS_PER_THREAD or y.windows > MAX_BAND_ROWS:
        return None
    threads = problem.outer * strips * problem.inner // lanes
    band_rows = even_share(y.inputs, min(max(y.inputs * threads // THREADS_TO_FILL_A_GPU, y.taps), MAX_BAND_ROWS))
    return problem.launch(
        "ring",
        band_rows=band_rows,
        threads=threads * ceil_div(y.inputs, band_rows),
        lane_groups=problem.inner // lanes,
        strips=strips,
        bands=ceil_div(y.inputs, band_rows),
        group_size=group_size,
        lanes=lanes,
        columns=columns,
        ring_rows=y.taps,
        candidates=candidates,
    )


RING = Method(
    {"group_size": (32, 64, 128), "columns": (2, 4, 5, 6, 8, 10), "lanes": (1, 2, 4)}, _suits, _preferred, _launch
)
