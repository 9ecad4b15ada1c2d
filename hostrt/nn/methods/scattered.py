"""The scattered method, for the backward of maxima over planes whose windows overlap a lot."""

from hostrt.integers import ceil_div, round_up
from hostrt.nn.methods.method import (
    VECTOR,
    Configuration,
    Method,
    call_on_regions,
    regions,
    repeats,
    suits_regions,
    vectors,
)
from hostrt.nn.problem import KernelCall, Problem, specialized

OPTIONS = {"group_size": range(96, 513, 32), "stores": (1, 2, 3, 4), "most_rounds": (1, 2, 4)}
# Those that are chosen without tuning. Each takes pipelines of its own, so they are few.
GROUP_SIZES = 96, 160, 224, 512
# What the kernel's integer sums and registers hold.
MAX_TERMS, MAX_LOADS = 128, 8


def _suits(problem: Problem) -> bool:
    if not (suits_regions(problem) and problem.x.outputs >= VECTOR):
        return False
    # Each vector of windows that can hold an input gives it one term.
    return problem.y.windows * ceil_div(problem.x.windows + VECTOR - 1, VECTOR) <= MAX_TERMS


def _preferred(problem: Problem) -> Configuration:
    def merit(group_size: int) -> float:
        """The share of the work that is useful, less a little for the waits of a large workgroup."""
        windows, length, _ = regions(problem, 2 * VECTOR * group_size)
        return length / max(windows, 2 * VECTOR * group_size) - group_size / 2048

    return max(GROUP_SIZES, key=merit), 2, 2


def _call(problem: Problem, group_size: int, stores: int, most_rounds: int) -> KernelCall | None:
    windows, length, whole_planes = regions(problem, capacity := group_size * stores * VECTOR)
    if (loads := vectors(windows, group_size)) > MAX_LOADS:
        return None
    kernel = specialized(
        "scattered",
        problem,
        group_size=group_size,
        stores=stores,
        rounds=repeats(problem.result_count // capacity * group_size, most_rounds),
        loads=loads if loads <= 4 else round_up(loads, 2),
        load_width=1 if problem.source_count % VECTOR else VECTOR,
        aligned_rows=problem.x.outputs % VECTOR == 0,
    )
    return call_on_regions(problem, kernel, length, whole_planes)


SCATTERED = Method(OPTIONS, _suits, _preferred, _call)
