"""The runs method, for long windows that are each one run of memory: those of a row, and whole planes."""

from hostrt.integers import ceil_div
from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, Configuration, Method, per_vector
from hostrt.nn.problem import KernelCall, Problem, dense_scalars, flattened, specialized

OPTIONS = {"group_size": (64, 128, 256), "threads_per_output": (1, 4, 16, 64, 256), "batch": (4, 8)}
MIN_TAPS = 9
# A longer sum would need compensation.
MAX_VECTORS_PER_THREAD = 256


def _suits(problem: Problem) -> bool:
    if problem.backward or problem.inner > 1 or problem.gathered < MIN_TAPS or not problem.suits_dense_axes:
        return False
    return problem.z.is_unit and (problem.y.is_unit or problem.is_global)


def _vectors(problem: Problem) -> int:
    return ceil_div(problem.gathered - 1, per_vector(problem.source_type)) + 1


def _preferred(problem: Problem) -> Configuration:
    vectors = _vectors(problem)
    threads = 1 if vectors < 10 else 4 if vectors < 64 else 16 if vectors < 400 else 64
    are_few = problem.result_count * threads < THREADS_TO_FILL_A_GPU and vectors >= 8 * threads
    threads *= 4 if are_few or vectors > MAX_VECTORS_PER_THREAD * threads else 1
    return max(threads, 128), threads, 4


def _call(problem: Problem, group_size: int, threads_per_output: int, batch: int) -> KernelCall | None:
    if threads_per_output > group_size or _vectors(problem) > MAX_VECTORS_PER_THREAD * threads_per_output:
        return None
    problem = flattened(problem)
    kernel = specialized("runs", problem, group_size=group_size, threads_per_output=threads_per_output, batch=batch)
    scalars = {"divisor_override": problem.divisor_override, **dense_scalars(problem, "x")}
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


RUNS = Method(OPTIONS, _suits, _preferred, _call)
