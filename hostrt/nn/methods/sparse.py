"""The sparse method, for the backward of maxima whose windows barely overlap."""

from hostrt.integers import ceil_div
from hostrt.nn.methods.method import VECTOR, Configuration, Method, call_on_regions, regions, repeats, suits_regions
from hostrt.nn.problem import KernelCall, Problem, specialized

OPTIONS = {"group_size": (64, 128, 256), "stores": (2, 4, 6, 8), "most_rounds": (1, 2, 4)}
MAX_TURNS, MAX_WINDOWS_PER_THREAD = 9, 16


def _preferred(problem: Problem) -> Configuration:
    if problem.result_type == "f32":
        return 128, 4, 1
    return (128, 4, 2) if problem.result_count > 8 * problem.source_count else (128, 6, 1)


def _call(problem: Problem, group_size: int, stores: int, most_rounds: int) -> KernelCall | None:
    windows, length, whole_planes = regions(problem, capacity := group_size * stores * VECTOR)
    if windows > MAX_WINDOWS_PER_THREAD * group_size:
        return None
    kernel = specialized(
        "sparse",
        problem,
        group_size=group_size,
        stores=stores,
        rounds=repeats(problem.result_count // capacity * group_size, most_rounds),
        windows_per_thread=ceil_div(windows, group_size),
        turns_y=problem.y.windows,
        turns_x=problem.x.windows,
    )
    return call_on_regions(problem, kernel, length, whole_planes)


SPARSE = Method(OPTIONS, lambda problem: suits_regions(problem) and problem.gathered <= MAX_TURNS, _preferred, _call)
