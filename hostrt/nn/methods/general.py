"""The general method, which takes any pooling problem."""

from hostrt.nn.methods.method import THREADS_TO_FILL_A_GPU, VECTOR, Configuration, Method
from hostrt.nn.problem import KernelCall, Problem, axis_scalars, specialized

GROUP_SIZE = 256
# Some drivers end a thread's loops after 65,535 iterations, and a zero maximum is scanned twice.
MIN_TAPS_PER_THREAD, MAX_TAPS_PER_THREAD = 16, 4096
SUBGROUP, BATCH = 32, 8
OPTIONS = {"lanes": (1, VECTOR), "threads_per_output": (1, 2, 4, 16, GROUP_SIZE), "batch": (BATCH // 2, BATCH)}


def untuned(problem: Problem) -> KernelCall:
    """One of the few pipelines that serve every rank, window and layout."""
    anything: dict[str, int] = {"adaptive": True, "dilated": True, "volumetric": True, "interleaved": True}
    if problem.gathered > MAX_TAPS_PER_THREAD:
        anything |= {"threads_per_output": _threads_per_output(problem, 1), "batch": BATCH}
    elif problem.gathered > 2 * MIN_TAPS_PER_THREAD:  # one thread would wait for each load in turn
        anything |= {"threads_per_output": 16, "batch": BATCH}
    return _specialized_call(problem, **anything)


def _preferred(problem: Problem) -> Configuration:
    lanes = 1 if problem.inner % VECTOR else VECTOR
    return lanes, _threads_per_output(problem, lanes), BATCH if problem.gathered > BATCH // 2 else BATCH // 2


def _threads_per_output(problem: Problem, lanes: int) -> int:
    threads = problem.result_count // lanes
    # In a plane, only the threads of one window can read neighbouring elements together.
    run = 1 if problem.inner > 1 or problem.backward else min(problem.x.stride // problem.x.parts, SUBGROUP)
    threads_per_output = 1
    while threads_per_output < GROUP_SIZE and threads * threads_per_output < 2**30:
        share = problem.gathered // threads_per_output
        wanted = threads * threads_per_output < THREADS_TO_FILL_A_GPU or 2 * threads_per_output <= run
        if share <= MAX_TAPS_PER_THREAD and not (wanted and share >= 2 * MIN_TAPS_PER_THREAD):
            break
        threads_per_output *= 2
    return threads_per_output


def _call(problem: Problem, lanes: int, threads_per_output: int, batch: int) -> KernelCall | None:
    is_short = problem.gathered <= MAX_TAPS_PER_THREAD * threads_per_output
    if problem.inner % lanes or not (is_short or (lanes, threads_per_output, batch) == _preferred(problem)):
        return None
    dilated = problem.z.dilation * problem.y.dilation * problem.x.dilation > 1
    return _specialized_call(problem, dilated=dilated, lanes=lanes, threads_per_output=threads_per_output, batch=batch)


def _specialized_call(problem: Problem, **constants: int) -> KernelCall:
    kernel = specialized(
        "general", problem, group_size=GROUP_SIZE, wide_products=problem.has_wide_products, **constants
    )
    scalars = {"inner": problem.inner, "divisor_override": problem.divisor_override}
    for name, axis in zip("zyx", problem.axes, strict=True):
        scalars |= axis_scalars(name, axis, "inputs", "outputs", is_fast=False)
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


GENERAL = Method(OPTIONS, lambda _: True, _preferred, _call)
