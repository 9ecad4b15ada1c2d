"""The spread method, for the backward of large windows that barely overlap."""

import math

from hostrt.integers import ceil_div, even_share, power_of_two_below, round_up
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import (
    THREADS_TO_FILL_A_GPU,
    VECTOR,
    Configuration,
    Method,
    output_rows_over,
    windows_over,
)
from hostrt.nn.problem import Launch, Problem

MIN_INPUTS_PER_WINDOW = 16


def _suits(problem: Problem) -> bool:
    y, x = problem.y, problem.x
    if not (problem.backward and problem.suits_fast_axes and windows_over(y, 1) <= 2 and windows_over(x, 1) <= 2):
        return False
    has_few_cells = y.inputs * x.inputs >= MIN_INPUTS_PER_WINDOW * y.outputs * x.outputs
    return problem.inner > 1 or (problem.operation == "avg" and has_few_cells)


def _preferred(problem: Problem) -> Configuration:
    has_room = problem.result_type != "f32" and problem.x.inputs <= 512  # wider rows have too many cells
    return (128, 16) if problem.inner > 1 else (256, 8 if has_room else 4)


def _launch(problem: Problem, group_size: int, most_stores: int) -> Launch:
    if problem.inner > 1 and problem.y == Axis.unpooled(1):  # a row is stored as a column is, and that has bands
        problem = problem._replace(y=problem.x, x=problem.y)
    y, x, outer = problem.y, problem.x, problem.outer
    if problem.inner > 1:
        band_rows, lanes = min(ceil_div(y.stride, y.parts), y.inputs), math.gcd(problem.inner, VECTOR)
        rows, bands = even_share(band_rows, most_stores), ceil_div((y.inputs + y.padding) * y.parts, y.stride)
        digits = {"lane_groups": problem.inner // lanes, "pieces": ceil_div(band_rows, rows), "bands": bands}
        return problem.launch("spread", piece_rows=rows, lanes=lanes, group_size=group_size, **digits)
    slabs = power_of_two_below(min(problem.result_count // (VECTOR * THREADS_TO_FILL_A_GPU), most_stores, outer))
    slab_planes = min(round_up(ceil_div(outer, slabs), VECTOR // math.gcd(y.inputs * x.inputs, VECTOR)), outer)
    cells = {"cell_rows": 2 * y.outputs - 1, "cell_columns": 2 * x.outputs - 1}
    rows = 2 * output_rows_over(problem, VECTOR * group_size) + (1 if y.stride > y.extent else -1)  # gaps have cells
    capacity = round_up(rows * cells["cell_columns"] + 1, 32)
    shape = {"group_size": group_size, "slabs": slabs if slab_planes < outer else 1, "capacity": capacity}
    return problem.launch("spread_planar", slab_planes=slab_planes, **cells, **shape)


SPREAD = Method({"group_size": (64, 128, 256, 512), "most_stores": (1, 4, 8, 16)}, _suits, _preferred, _launch)
