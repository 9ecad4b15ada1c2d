"""The backward of maxima over planes: the sparse method where windows barely overlap, and else the scattered one."""

from collections.abc import Callable
from functools import partial

from hostrt.integers import ceil_div, round_up
from hostrt.nn.methods.method import VECTOR, Configuration, Method, output_rows_over, repeats, vectors
from hostrt.nn.problem import KernelCall, Problem, axis_scalars, fast_divisors, specialized

SPARSE_OPTIONS = {"group_size": (64, 128, 256), "stores": (2, 4, 6, 8), "most_rounds": (1, 2, 4)}
MAX_TURNS, MAX_WINDOWS_PER_THREAD = 9, 16
SCATTERED_OPTIONS = {"group_size": range(96, 513, 32), "stores": (1, 2, 3, 4), "most_rounds": (1, 2, 4)}
# Those that are chosen without tuning. Each takes pipelines of its own, so they are few.
GROUP_SIZES = 96, 160, 224, 512
# What the scattered kernel's integer sums and registers hold.
MAX_TERMS, MAX_LOADS = 128, 8

# A method's own constants, or None if the windows are too many for it.
Constants = dict[str, int] | None


def _suits_regions(problem: Problem) -> bool:
    """Whether it is the backward of a maximum over planes, whose rows are short enough for `Regions`."""
    is_planar = problem.inner == 1 and problem.suits_fast_axes and problem.x.inputs <= 2048
    return problem.backward and problem.operation == "max" and is_planar


def _regions(problem: Problem, capacity: int) -> tuple[int, int, int]:
    """For `Regions` of at most so many elements: the most windows that reach one, its length, and its whole planes."""
    plane = problem.y.inputs * problem.x.inputs
    planes = (capacity - (VECTOR - 1) * bool(plane % VECTOR)) // plane
    if planes * plane >= 0.75 * capacity:
        return planes * problem.y.outputs * problem.x.outputs, planes * plane, planes
    return output_rows_over(problem, capacity) * problem.x.outputs, capacity, 0


def _call(
    method: str, own: Callable[..., Constants], problem: Problem, group_size: int, stores: int, most_rounds: int
) -> KernelCall | None:
    windows, length, whole_planes = _regions(problem, capacity := group_size * stores * VECTOR)
    if not (constants := own(problem, windows, group_size)):
        return None
    y, x, rounds = problem.y, problem.x, repeats(problem.result_count // capacity * group_size, most_rounds)
    kernel = specialized(method, problem, group_size=group_size, stores=stores, rounds=rounds, **constants)
    scalars = {"length": length, "whole_planes": whole_planes}
    scalars |= axis_scalars("y", y, "inputs") | fast_divisors(input_rows=y.inputs, output_rows=y.outputs)
    scalars |= axis_scalars("x", x, "inputs") | fast_divisors(input_columns=x.inputs, output_columns=x.outputs)
    return KernelCall(kernel, scalars, (problem.outer, y.outputs, x.outputs), problem.result_count)


def _suits_sparse(problem: Problem) -> bool:
    return _suits_regions(problem) and problem.gathered <= MAX_TURNS


def _preferred_sparse(problem: Problem) -> Configuration:
    if problem.result_type == "f32":
        return 128, 4, 1
    return (128, 4, 2) if problem.result_count > 8 * problem.source_count else (128, 6, 1)


def _sparse(problem: Problem, windows: int, group_size: int) -> Constants:
    if (share := ceil_div(windows, group_size)) > MAX_WINDOWS_PER_THREAD:
        return None
    return {"windows_per_thread": share, "turns_y": problem.y.windows, "turns_x": problem.x.windows}


def _suits_scattered(problem: Problem) -> bool:
    if not (_suits_regions(problem) and problem.x.outputs >= VECTOR):
        return False
    # Each vector of windows that can hold an input gives it one term.
    return problem.y.windows * ceil_div(problem.x.windows + VECTOR - 1, VECTOR) <= MAX_TERMS


def _preferred_scattered(problem: Problem) -> Configuration:
    def merit(group_size: int) -> float:
        """The share of the work that is useful, less a little for the waits of a large workgroup."""
        windows, length, _ = _regions(problem, 2 * VECTOR * group_size)
        return length / max(windows, 2 * VECTOR * group_size) - group_size / 2048

    return max(GROUP_SIZES, key=merit), 2, 2


def _scattered(problem: Problem, windows: int, group_size: int) -> Constants:
    if (loads := vectors(windows, group_size)) > MAX_LOADS:
        return None
    return {
        "loads": loads if loads <= 4 else round_up(loads, 2),
        "load_width": 1 if problem.source_count % VECTOR else VECTOR,
        "aligned_rows": problem.x.outputs % VECTOR == 0,
    }


SPARSE = Method(SPARSE_OPTIONS, _suits_sparse, _preferred_sparse, partial(_call, "sparse", _sparse))
SCATTERED = Method(SCATTERED_OPTIONS, _suits_scattered, _preferred_scattered, partial(_call, "scattered", _scattered))
