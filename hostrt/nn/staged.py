"""Launching the staged kernels, which pool large and adaptive windows through shared memory."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from hostrt.nn.geometry import Axis
from hostrt.nn.problem import Problem, axis_fields, even_share, fast_divisor
from hostrt.registry.expression import ceil_div
from hostrt.runtime.launch import Preset

VECTOR = 4
MOST_UNROLLED_COLUMNS = 8
# With longer serial runs, the general kernel's teams are faster.
MOST_TAPS_PER_THREAD = 192
MOST_CANDIDATES = 32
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


FORWARD_STAGE = Stage(256, 5)
BACKWARD_STAGE = Stage(128, 10)


def staged(problem: Problem, stage: Stage | None = None) -> Preset | None:
    """The launch, or None if this method does not suit the problem."""
    if problem.is_volumetric or problem.has_wide_products or not (problem.y.is_dense and problem.x.is_dense):
        return None
    return (
        _backward(problem, stage or BACKWARD_STAGE) if problem.backward else _forward(problem, stage or FORWARD_STAGE)
    )


def _forward(problem: Problem, stage: Stage) -> Preset | None:
    y, x = problem.y, problem.x
    if problem.inner > 1:
        return None
    choices = range(1, stage.group_size // x.outputs + 1)
    rows = bisect.bisect(choices, stage.capacity, key=lambda count: _rows_under(y, count) * x.inputs)
    if not rows:
        return None
    rows -= rows % y.outputs if rows > y.outputs else 0  # whole planes share no input rows
    members = min(_power_of_two_below(stage.group_size // (rows * x.outputs)), _power_of_two_below(y.taps))
    if ceil_div(y.taps, members) * x.taps > MOST_TAPS_PER_THREAD:
        return None
    between_windows = y.inputs * x.inputs if x.outputs == 1 else x.stride // x.parts
    return problem.preset(
        "staged",
        source_count=problem.source_count,
        result_count=problem.result_count,
        groups=ceil_div(problem.outer * y.outputs, rows),
        rows_per_group=rows,
        **fast_divisor("output_rows", y.outputs),
        **fast_divisor("output_columns", x.outputs),
        **axis_fields("y", y, fast=True),
        **axis_fields("x", x, fast=True),
        adaptive=problem.is_adaptive,
        group_size=stage.group_size,
        loads=_vectors(_rows_under(y, rows) * x.inputs, stage),
        members=members,
        columns=even_share(x.taps, MOST_UNROLLED_COLUMNS),
        skew=int(between_windows % 4 == 0),
    )


def _rows_under(axis: Axis, output_rows: int) -> int:
    """The most input rows under a run of output rows, which starts at a multiple of its length."""
    first = np.arange(0, axis.outputs, math.gcd(output_rows, axis.outputs))
    planes, last = np.divmod(first + output_rows - 1, axis.outputs)
    start = np.maximum(first * axis.stride // axis.parts - axis.padding, 0)
    end = np.minimum((last * axis.stride + axis.extent) // axis.parts - axis.padding, axis.inputs)
    return int((planes * axis.inputs + end - start).max())


def _backward(problem: Problem, stage: Stage) -> Preset | None:
    y, x = problem.y, problem.x
    length = x.inputs * problem.inner
    segment = length if length <= stage.group_size or length % VECTOR else stage.group_size
    if max(y.windows, x.windows) > MOST_CANDIDATES or segment > stage.capacity:
        return None
    rows = (stage.capacity + (VECTOR - 1) * (segment % VECTOR == 0)) // segment

    def throughput(choice: tuple[int, int]) -> float:
        band_rows, bands = choice
        rounds = ceil_div(bands * segment, stage.group_size)
        return bands * band_rows / (rounds * (band_rows + min(y.taps, y.inputs - band_rows) + SETUP_ROWS))

    heights = {even_share(y.inputs, ceil_div(rows, pieces)) for pieces in range(1, 9)}
    band_rows, bands = max(((h, n) for h in sorted(heights) for n in range(rows // h, 0, -1)), key=throughput)
    odd_width = x.inputs // (x.inputs & -x.inputs)
    return problem.preset(
        "staged",
        images=problem.outer,
        band_rows=band_rows,
        bands_per_group=bands,
        width_inverse=pow(odd_width, -1, 2**32),
        **fast_divisor("inner", problem.inner),
        **fast_divisor("bands", ceil_div(y.inputs, band_rows)),
        **fast_divisor("segment", segment),
        **axis_fields("y", y, fast=True),
        **axis_fields("x", x, fast=True),
        adaptive=problem.is_adaptive,
        interleaved=problem.inner > 1,
        whole_rows=segment == length,
        candidates=x.windows,
        group_size=stage.group_size,
        stores=min(_vectors(bands * band_rows * segment, stage), stage.vectors),
    )


def _vectors(elements: int, stage: Stage) -> int:
    return ceil_div(elements + VECTOR - 1, VECTOR * stage.group_size)


def _power_of_two_below(value: int) -> int:
    return 1 << (value.bit_length() - 1)
