"""The strips method, for the forward of large and adaptive windows of any rank and layout."""

from hostrt.integers import ceil_div, even_share, gcd, power_of_two_below, round_up
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, Configuration, Method, per_vector
from hostrt.nn.problem import KernelCall, Problem, dense_scalars, flattened, magic, specialized

OPTIONS = {"group_size": (64, 128, 256), "lanes": (2, 4, 8), "batch": (4, 6, 8), "threads_per_output": (1, 4, 16, 32)}
# Longer sums would need compensation. Settling a maximum can scan its window, within the iterations of some drivers.
MAX_STRIP_TAPS, MAX_COLUMNS, MAX_PLANAR_TAPS = 512, 256, 4096
# Windows of f32 planes that are no larger are faster in a shared tile.
MOST_SHARED_TILE_TAPS = 16


def _suits(problem: Problem) -> bool:
    if problem.backward or not problem.suits_dense_axes:
        return False
    x = problem.x
    if problem.inner > 1:
        return problem.inner % 2 == 0
    if problem.source_type == "f32" and problem.z.is_unit and problem.gathered <= MOST_SHARED_TILE_TAPS:
        return False
    return x.taps < problem.gathered <= MAX_PLANAR_TAPS and x.taps <= MAX_COLUMNS and x.outputs <= x.inputs


def _preferred(problem: Problem) -> Configuration:
    lanes = per_vector(problem.source_type)
    if problem.inner > 1:
        lanes, taps, columns = gcd(problem.inner, lanes), problem.gathered, flattened(problem).x.taps
        wanted = max(taps // 64, 2 * THREADS_TO_FILL_A_GPU * lanes // problem.result_count)
        threads = power_of_two_below(min(wanted, columns // 4, 32))
        threads = 1 if threads < 4 else 4 if threads < 16 else threads
        return 256 if threads == 32 else 128, lanes, _batch(ceil_div(columns, threads)), threads
    return 128 if problem.x.inputs <= 26 * lanes else 256, lanes, _batch(problem.y.taps), 1


def _batch(taps: int) -> int:
    return max(round_up(even_share(taps, 8), 2), 4)


def _call(problem: Problem, group_size: int, lanes: int, batch: int, threads_per_output: int) -> KernelCall | None:
    if lanes > per_vector(problem.source_type):
        return None
    if problem.inner > 1:
        problem = flattened(problem)
        strips, load_width, results = 1, lanes, group_size // threads_per_output * lanes
        columns = ceil_div(problem.x.taps, threads_per_output)
        if problem.inner % lanes:
            return None
    else:
        strips, load_width, columns = ceil_div(problem.x.inputs, lanes), gcd(problem.x.inputs, lanes), 1
        results = group_size // strips * problem.x.outputs
        if threads_per_output > 1 or strips > group_size:
            return None
    if problem.z.taps * problem.y.taps * columns > MAX_STRIP_TAPS:
        return None
    tile = {"lanes": lanes, "load_width": load_width, "batch": batch, "threads_per_output": threads_per_output}
    kernel = specialized("strips", problem, group_size=group_size, **tile)
    scalars = {"results_per_group": results, "divisor_override": problem.divisor_override, **dense_scalars(problem)}
    scalars |= {"inner_magic": magic(problem.inner), "strips_value": strips, "strips_magic": magic(strips)}
    return KernelCall(kernel, scalars, *problem.volume_shapes())


STRIPS = Method(OPTIONS, _suits, _preferred, _call)
