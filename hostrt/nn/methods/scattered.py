"""The scattered method, for the backward of maxima over planes whose windows overlap a lot."""

import math

from hostrt.integers import ceil_div
from hostrt.nn.methods.method import VECTOR, Configuration, Method, regions, repeats, vectors
from hostrt.nn.problem import Launch, Problem

# What the kernel's integer sums and registers hold.
MAX_TERMS, MAX_LOADS = 128, 8


def _suits(problem: Problem) -> bool:
    # Each vector of windows that can hold a cell gives it one term.
    terms = problem.y.windows * ceil_div(problem.x.windows + VECTOR - 1, VECTOR)
    is_planar_max = problem.operation == "max" and problem.inner == 1 and problem.suits_fast_axes
    return problem.backward and is_planar_max and terms <= MAX_TERMS and problem.x.outputs >= VECTOR


def _preferred(problem: Problem) -> Configuration:
    return 224, 2, 2


def _launch(problem: Problem, group_size: int, stores: int, most_rounds: int) -> Launch | None:
    length, whole_planes, windows = regions(problem, group_size * stores * VECTOR)
    if (loads := vectors(windows, group_size)) > MAX_LOADS:
        return None
    return problem.launch(
        "scattered",
        length=length,
        whole_planes=whole_planes,
        aligned_rows=problem.x.outputs % VECTOR == 0,
        rounds=repeats(problem.result_count // length * group_size + 1, most_rounds),
        group_size=group_size,
        loads=loads,
        stores=stores,
        load_width=math.gcd(problem.source_count, VECTOR),
    )


SCATTERED = Method(
    {"group_size": range(64, 513, 32), "stores": (1, 2, 3, 4), "most_rounds": (1, 2, 4)}, _suits, _preferred, _launch
)
