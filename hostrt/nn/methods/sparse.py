"""The sparse method, for the backward of maxima whose windows barely overlap."""

from hostrt.integers import ceil_div
from hostrt.nn.methods.method import VECTOR, Configuration, Method, regions, repeats
from hostrt.nn.problem import Launch, Problem

MAX_TURNS, MAX_WINDOWS_PER_THREAD = 9, 16


def _suits(problem: Problem) -> bool:
    is_planar_max = problem.operation == "max" and problem.inner == 1 and problem.suits_fast_axes
    return problem.backward and is_planar_max and problem.gathered <= MAX_TURNS


def _preferred(problem: Problem) -> Configuration:
    return 128, 4, 2


def _launch(problem: Problem, group_size: int, stores: int, most_rounds: int) -> Launch | None:
    length, whole_planes, windows = regions(problem, group_size * stores * VECTOR)
    if windows > MAX_WINDOWS_PER_THREAD * group_size:
        return None
    return problem.launch(
        "sparse",
        length=length,
        whole_planes=whole_planes,
        rounds=repeats(problem.result_count // length * group_size + 1, most_rounds),
        turns_y=problem.y.windows,
        turns_x=problem.x.windows,
        windows_per_thread=ceil_div(windows, group_size),
        group_size=group_size,
        stores=stores,
    )


SPARSE = Method(
    {"group_size": (64, 128, 256), "stores": (2, 4, 6, 8), "most_rounds": (1, 2, 4)}, _suits, _preferred, _launch
)
