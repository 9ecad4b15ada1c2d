"""Launching the shared-tile kernels, which pool large and adaptive windows through shared memory."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from hostrt.integers import ceil_div, even_share, power_of_two_below
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.general import THREADS_TO_FILL_A_GPU
from hostrt.nn.problem import Launch, Problem, fast_divisor

VECTOR = 4
MAX_COLUMNS = 16
MAX_RUNS = 16
MAX_TURNS = 9
# With longer serial runs, the general kernel's reduction groups are faster.
MAX_TAPS_PER_THREAD = 192
MAX_CANDIDATES = 32
# What the scattered kernel's integer sums and registers hold, and the smallest plane that keeps its workgroup busy.
MAX_TERMS, MAX_LOADS, MIN_CELLS = 128, 8, 128
# Finding a column's windows costs about as much as summing this many rows.
SETUP_ROWS = 8


class Stage(NamedTuple):
    """The threads of a workgroup, and the most vectors that each moves between memory and the stage."""

    group_size: int
    vectors: int

    @property
    def capacity(self) -> int:
        """The elements that fit wherever they start within a vector."""
        return self.group_size * self.vectors * VECTOR - (VECTOR - 1)


# The fastest on an H100.
FORWARD_STAGES = Stage(128, 5), Stage(256, 5)  # for planes that fit the first, and for larger ones
BACKWARD_STAGE = Stage(128, 5)
INTERLEAVED_STAGES = Stage(64, 2), Stage(64, 5)  # for windows that barely overlap, and for others
SPARSE_STAGE = Stage(128, 4)
SCATTERED_STAGES = [*(Stage(threads, 1) for threads in range(128, 513, 32)), Stage(256, 2)]  # the first to hold a plane


def shared_tile(problem: Problem, most_threads: int) -> Launch | None:
    """The launch, or None if this method does not suit the problem."""
    if not problem.suits_fast_axes:
        return None
    y, x = problem.y, problem.x
    if not problem.backward:
        return _forward(problem, FORWARD_STAGES[y.inputs * x.inputs > FORWARD_STAGES[0].capacity])
    if problem.inner > 1:
        return _backward(problem, INTERLEAVED_STAGES[x.windows > 2])
    fitting = (each for each in SCATTERED_STAGES if each.group_size <= most_threads)
    stage = next((each for each in fitting if each.capacity >= y.inputs * x.inputs), SCATTERED_STAGES[-1])
    return _sparse(problem, SPARSE_STAGE) or _scattered(problem, stage) or _backward(problem, BACKWARD_STAGE)


def _forward(problem: Problem, stage: Stage) -> Launch | None:
    y, x = problem.y, problem.x
    if problem.inner > 1 or x.taps > MAX_COLUMNS:
        return None
    choices = range(1, stage.group_size // x.outputs + 1)
    rows = bisect.bisect(choices, stage.capacity, key=lambda count: _rows_under(y, count) * x.inputs)
    if not rows:
        return None
    rows -= rows % y.outputs if rows > y.outputs else 0
    threads_per_output = min(power_of_two_below(stage.group_size // (rows * x.outputs)), power_of_two_below(y.taps))
    if ceil_div(y.taps, threads_per_output) * x.taps > MAX_TAPS_PER_THREAD:
        return None
    length = _rows_under(y, rows) * x.inputs
    # Runs repeat only if each is whole planes, and starts where the last one ends.
    repeats = rows % y.outputs == 0 and length == rows // y.outputs * y.inputs * x.inputs
    threads = ceil_div(problem.outer * y.outputs, rows) * stage.group_size
    return problem.launch(
        "shared_tile",
        source_count=problem.source_count,
        result_count=problem.result_count,
        rows_per_run=rows,
        runs_per_group=min(ceil_div(threads, 4 * THREADS_TO_FILL_A_GPU), MAX_RUNS) if repeats else 1,
        divisor_override=problem.divisor_override,
        **fast_divisor("output_rows", y.outputs),
        **fast_divisor("output_columns", x.outputs),
        **problem.fast_axes,
        group_size=stage.group_size,
        loads=_vectors(length, stage),
        threads_per_output=threads_per_output,
        max_columns=x.taps,
        min_columns=x.taps if x.is_global else max(x.taps - 2, 1) if x.parts > 1 else 1,
    )


def _rows_under(axis: Axis, output_rows: int) -> int:
    """The most input rows under a run of output rows, which starts at a multiple of its length."""
    first = np.arange(0, axis.outputs, math.gcd(output_rows, axis.outputs))
    planes, last = np.divmod(first + output_rows - 1, axis.outputs)
    start = np.maximum(first * axis.stride // axis.parts - axis.padding, 0)
    end = np.minimum((last * axis.stride + axis.extent) // axis.parts - axis.padding, axis.inputs)
    return int((planes * axis.inputs + end - start).max())


def _sparse(problem: Problem, stage: Stage) -> Launch | None:
    y, x = problem.y, problem.x
    plane_size = y.inputs * x.inputs
    planes = min(stage.capacity // plane_size, stage.group_size // (y.outputs * x.outputs))
    if problem.operation != "max" or not planes or y.windows * x.windows > MAX_TURNS:
        return None
    return problem.launch(
        "sparse",
        planes=problem.outer,
        planes_per_group=planes,
        **fast_divisor("output_rows", y.outputs),
        **fast_divisor("output_columns", x.outputs),
        **fast_divisor("input_columns", x.inputs),
        **problem.fast_axes,
        turns_y=y.windows,
        turns_x=x.windows,
        group_size=stage.group_size,
        stores=_vectors(planes * plane_size, stage),
    )


def _scattered(problem: Problem, stage: Stage) -> Launch | None:
    y, x = problem.y, problem.x
    # Each vector of windows that can hold a cell gives it one term.
    terms = y.windows * ceil_div(x.windows + VECTOR - 1, VECTOR)
    if problem.operation != "max" or x.windows <= 2 or terms > MAX_TERMS:
        return None
    if x.inputs > stage.capacity or y.inputs * x.inputs < MIN_CELLS:
        return None
    band_rows = even_share(y.inputs, stage.capacity // x.inputs)
    output_rows = min(y.windows + ceil_div((band_rows - 1) * y.parts, y.stride), y.outputs)
    if (loads := _vectors(output_rows * x.outputs, stage)) > MAX_LOADS:
        return None
    return problem.launch(
        "scattered",
        source_count=problem.source_count,
        planes=problem.outer,
        band_rows=band_rows,
        **fast_divisor("bands", ceil_div(y.inputs, band_rows)),
        **fast_divisor("output_columns", x.outputs),
        **fast_divisor("input_columns", x.inputs),
        **problem.fast_axes,
        group_size=stage.group_size,
        loads=loads,
        stores=_vectors(band_rows * x.inputs, stage),
        load_width=math.gcd(problem.source_count, VECTOR),
    )


def _backward(problem: Problem, stage: Stage) -> Launch | None:
    y, x = problem.y, problem.x
    length = x.inputs * problem.inner
    segment = length if length <= stage.group_size or length % VECTOR else stage.group_size
    if max(y.windows, x.windows) > MAX_CANDIDATES or segment > stage.capacity:
        return None
    rows = (stage.capacity + (VECTOR - 1) * (segment % VECTOR == 0)) // segment

    def throughput(choice: tuple[int, int]) -> float:
        band_rows, bands = choice
        rounds = ceil_div(bands * segment, stage.group_size)
        return bands * band_rows / (rounds * (band_rows + min(y.taps, y.inputs - band_rows) + SETUP_ROWS))

    heights = {even_share(y.inputs, ceil_div(rows, pieces)) for pieces in range(1, 9)}
    band_rows, bands = max(((h, n) for h in sorted(heights) for n in range(rows // h, 0, -1)), key=throughput)
    odd_width = x.inputs // (x.inputs & -x.inputs)
    return problem.launch(
        "shared_tile",
        images=problem.outer,
        band_rows=band_rows,
        bands_per_group=bands,
        width_inverse=pow(odd_width, -1, 2**32),
        **fast_divisor("inner", problem.inner),
        **fast_divisor("bands", ceil_div(y.inputs, band_rows)),
        **fast_divisor("segment", segment),
        **problem.fast_axes,
        divisor_override=problem.divisor_override,
        interleaved=problem.inner > 1,
        whole_rows=segment == length,
        candidates=x.windows,
        group_size=stage.group_size,
        stores=min(_vectors(bands * band_rows * segment, stage), stage.vectors),
    )


def _vectors(elements: int, stage: Stage) -> int:
    return ceil_div(elements + VECTOR - 1, VECTOR * stage.group_size)
