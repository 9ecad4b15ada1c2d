"""The scattered method, for the backward of maxima over planes whose windows overlap a lot."""

import math

from hostrt.integers import ceil_div
from hostrt.nn.methods.method import VECTOR, Configuration, Method, regions, suits_regions, vectors
from hostrt.nn.problem import Launch, Problem

OPTIONS = {"group_size": range(96, 513, 32), "stores": (1, 2, 3, 4), "most_rounds": (1, 2, 4)}
# What the kernel's integer sums and registers hold.
MAX_TERMS, MAX_LOADS = 128, 8


def _suits(problem: Problem) -> bool:
    # Each vector of windows that can hold a cell gives it one term.
    terms = problem.y.windows * ceil_div(problem.x.windows + VECTOR - 1, VECTOR)
    return suits_regions(problem) and terms <= MAX_TERMS and problem.x.outputs >= VECTOR


def _preferred(problem: Problem) -> Configuration:
    def merit(group_size: int) -> float:
        """The share of the work that is useful, less a little for the waits of a large workgroup."""
        windows, shape = regions(problem, group_size, 2, 1)
        return shape["length"] / max(windows, 2 * VECTOR * group_size) - group_size / 2048

    return max(OPTIONS["group_size"], key=merit), 2, 2


def _launch(problem: Problem, group_size: int, stores: int, most_rounds: int) -> Launch | None:
    windows, shape = regions(problem, group_size, stores, most_rounds)
    loads, load_width = vectors(windows, group_size), math.gcd(problem.source_count, VECTOR)
    shape |= {"loads": loads, "load_width": load_width, "aligned_rows": problem.x.outputs % VECTOR == 0}
    return problem.launch("scattered", **shape) if loads <= MAX_LOADS else None


SCATTERED = Method(OPTIONS, _suits, _preferred, _launch)
