"""The backward of maxima over planes: the sparse method where windows barely overlap, and else the scattered one."""

from collections.abc import Callable
from functools import partial

from hostrt.integers import ceil_div, round_up
from hostrt.nn.methods.method import VECTOR, Configuration, Method, output_rows_over, per_vector, repeats, vectors
from hostrt.nn.problem import KernelCall, Problem, dense_scalars, fast_divisors, specialized, upright

SPARSE_OPTIONS = {"group_size": (64, 128, 256), "stores": (2, 3, 4, 6, 8), "most_rounds": (1, 2, 4)}
MAX_TURNS, MAX_WINDOWS_PER_THREAD = 9, 16
SCATTERED_OPTIONS = {"group_size": range(96, 513, 32), "stores": (1, 2, 3, 4), "most_rounds": (1, 2, 4)}
# Those that are chosen without tuning. Each takes pipelines of its own, so they are few.
GROUP_SIZES = 96, 160, 224, 512
# What the scattered kernel's integer sums and registers hold.
MAX_TERMS, MAX_LOADS = 128, 8

# A method's own constants, or None if the windows are too many for it.
Constants = dict[str, int] | None


def _is_planar_maximum(problem: Problem) -> bool:
    return problem.backward and problem.operation == "max" and problem.inner == 1 and problem.suits_dense_axes


def _regions(problem: Problem, capacity: int, per_store: int = VECTOR) -> tuple[int, int, int]:
    """For `Regions` of at most so many elements: the most windows that reach one, its length, and its whole planes."""
    z, y, x = problem.axes
    plane = z.inputs * y.inputs * x.inputs
    planes = (capacity - (per_store - 1) * bool(plane % per_store)) // plane
    if planes * plane >= 0.75 * capacity:
        return planes * z.outputs * y.outputs * x.outputs, planes * plane, planes
    if z.is_unit:
        return output_rows_over(y, x.inputs, capacity) * x.outputs, capacity, 0
    return output_rows_over(z, y.inputs * x.inputs, capacity) * y.outputs * x.outputs, capacity, 0


def _call(
    method: str, own: Callable[..., Constants], problem: Problem, group_size: int, stores: int, most_rounds: int
) -> KernelCall | None:
    if method == "sparse":
        problem = upright(problem)  # a region takes the windows of whole rows
    per_store = per_vector(problem.result_type) if method == "sparse" and problem.gathered == 1 else VECTOR
    windows, length, whole_planes = _regions(problem, capacity := group_size * stores * per_store, per_store)
    if not (constants := own(problem, windows, group_size)):
        return None
    constants["paired"] = per_store > VECTOR
    rounds = repeats(problem.result_count // capacity * group_size, most_rounds)
    kernel = specialized(method, problem, group_size=group_size, stores=stores, rounds=rounds, **constants)
    scalars = {"length": length, "whole_planes": whole_planes, **dense_scalars(problem)}
    scalars |= fast_divisors(input_rows=problem.y.inputs, input_columns=problem.x.inputs)
    return KernelCall(kernel, scalars, (problem.outer, *problem.source_size), problem.result_count)


def _suits_sparse(problem: Problem) -> bool:
    return _is_planar_maximum(problem) and problem.gathered <= MAX_TURNS


def _preferred_sparse(problem: Problem) -> Configuration:
    if problem.result_type == "f32":
        return 128, 4, 1
    if problem.gathered == 1:  # a store then has twice the elements
        return 128, 4 if problem.result_count > 8 * problem.source_count else 2, 1
    return (128, 4, 2) if problem.result_count > 8 * problem.source_count else (128, 6, 1)


def _sparse(problem: Problem, windows: int, group_size: int) -> Constants:
    if (share := ceil_div(windows, group_size)) > MAX_WINDOWS_PER_THREAD:
        return None
    z, y, x = problem.axes
    return {"windows_per_thread": share, "turns_z": z.windows, "turns_y": y.windows, "turns_x": x.windows}


def _suits_scattered(problem: Problem) -> bool:
    if not (_is_planar_maximum(problem) and problem.z.is_unit and problem.x.outputs >= VECTOR):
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
