"""Launching the general kernels, which take any pooling problem."""

from hostrt.nn.problem import Launch, Problem, axis_fields

GROUP_SIZE = 256
# Some drivers end a thread's loops after 65,535 iterations, and a zero maximum is scanned twice.
MAX_TAPS_PER_THREAD = 4096
MIN_TAPS_PER_THREAD = 16
# A large GPU is busy with this many threads; below it, threads share windows.
THREADS_TO_FILL_A_GPU = 2**17
SUBGROUP = 32
BATCH = 8


def general(problem: Problem, *, tuned: bool) -> Launch:
    """Unless `tuned`, take the one pipeline that serves every rank, window and layout."""
    lanes = 4 if tuned and problem.inner % 4 == 0 else 1
    threads_per_output = _threads_per_output(problem, lanes) if tuned or problem.gathered > MAX_TAPS_PER_THREAD else 1
    return problem.launch(
        "general",
        divisor_override=problem.divisor_override,
        source_count=problem.source_count,
        result_count=problem.result_count,
        inner=problem.inner,
        **axis_fields("z", problem.z, fast=False),
        **axis_fields("y", problem.y, fast=False),
        **axis_fields("x", problem.x, fast=False),
        lanes=lanes,
        threads_per_output=threads_per_output,
        batch=1 if not tuned and threads_per_output == 1 else BATCH if problem.gathered > BATCH // 2 else BATCH // 2,
        group_size=GROUP_SIZE,
        wide_products=problem.has_wide_products,
        adaptive=not tuned or problem.is_adaptive,
        dilated=not tuned or any(axis.dilation > 1 for axis in problem.axes),
        volumetric=not tuned or problem.is_volumetric,
        interleaved=not tuned or problem.inner > 1,
    )


def _threads_per_output(problem: Problem, lanes: int) -> int:
    """How many threads share each result."""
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
