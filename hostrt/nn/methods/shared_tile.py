"""The shared-tile method, which pools large and adaptive windows through shared memory."""

import bisect
import math

import numpy as np

from hostrt.integers import ceil_div, even_share, power_of_two_below
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import VECTOR, Configuration, Method, repeats, vectors
from hostrt.nn.problem import Launch, Problem

OPTIONS = {"group_size": (64, 96, 128, 256), "accesses": (2, 3, 4, 5, 8), "most_runs": (1, 4)}
MAX_COLUMNS, MAX_CANDIDATES, BANKS = 16, 32, 32
# With longer serial runs, the general kernel's reduction groups are faster.
MAX_TAPS_PER_THREAD = 192
# Finding a column's windows costs about as much as summing this many rows.
SETUP_ROWS = 8


def _suits(problem: Problem) -> bool:
    if problem.backward:
        return problem.suits_fast_axes and max(problem.y.windows, problem.x.windows) <= MAX_CANDIDATES
    return problem.suits_fast_axes and problem.inner == 1 and problem.x.taps <= MAX_COLUMNS


def _preferred(problem: Problem) -> Configuration:
    if problem.backward:
        return (128, 5, 1) if problem.inner == 1 else (64, 5 if problem.x.windows > 2 else 2, 1)
    share, is_narrow = problem.source_count // problem.result_count, problem.source_type != "f32"
    if share < 12 or problem.y.taps * problem.x.inputs > 1020 * (1 + is_narrow):
        return (256, 2, 4) if share < 12 else (256, 5, 1)
    if not is_narrow or problem.operation == "argmax":
        return (128, 4, 4) if is_narrow else (64, 4 if problem.y.inputs * problem.x.inputs < 1024 else 5, 1)
    return (128, 3, 1) if problem.x.is_global else (128, 3, 4) if share < 40 else (64, 8, 1)


def _launch(problem: Problem, group_size: int, accesses: int, most_runs: int) -> Launch | None:
    if problem.backward:
        return _backward(problem, group_size, accesses) if most_runs == 1 else None
    y, x = problem.y, problem.x
    per_word = 1 if problem.source_type == "f32" or problem.operation == "argmax" else 2
    width = VECTOR * per_word
    slack = width - math.gcd(x.inputs, width)  # how far into an access a row can start
    capacity, choices = group_size * accesses * width - slack, range(1, group_size // x.outputs + 1)
    if not (rows := bisect.bisect(choices, capacity, key=lambda count: _rows_under(y, count) * x.inputs)):
        return None
    rows -= rows % y.outputs if rows > y.outputs else 0
    threads_per_output = power_of_two_below(min(group_size // (rows * x.outputs), y.taps, group_size & -group_size))
    if ceil_div(y.taps, threads_per_output) * x.taps > MAX_TAPS_PER_THREAD:
        return None
    length = _rows_under(y, rows) * x.inputs
    # Runs repeat only if each is whole planes, and starts where the last one ends.
    can_repeat = rows % y.outputs == 0 and length == rows // y.outputs * y.inputs * x.inputs
    runs = repeats(ceil_div(problem.outer * y.outputs, rows) * group_size, most_runs if can_repeat else 1)
    # About where the windows of a subgroup start, to see whether many would share a bank.
    member, slot = np.divmod(np.arange(BANKS), group_size // threads_per_output)
    row, column = np.divmod(slot, x.outputs)
    corners = (row * y.inputs // y.outputs + member) * x.inputs + column * x.inputs // x.outputs
    loads = ceil_div(length + slack, group_size * width)
    stage = {"loads": loads if loads <= 2 else accesses, "rows_per_run": rows, "runs_per_group": runs}
    stage |= {"skewed": bool(np.bincount(corners // per_word % BANKS).max() > 4), "group_size": group_size}
    is_clipped = x.padding > 0 or ((x.outputs - 1) * x.stride + x.extent) // x.parts > x.inputs
    min_columns = x.taps if x.is_global else 1 if is_clipped else max(x.taps - 2, 1)
    window = {"threads_per_output": threads_per_output, "max_columns": x.taps, "min_columns": min_columns}
    return problem.launch("shared_tile", **stage, **window)


def _rows_under(axis: Axis, output_rows: int) -> int:
    """The most input rows under a run of output rows, which starts at a multiple of its length."""
    first = np.arange(0, axis.outputs, math.gcd(output_rows, axis.outputs))
    planes, last = np.divmod(first + output_rows - 1, axis.outputs)
    start = np.maximum(first * axis.stride // axis.parts - axis.padding, 0)
    end = np.minimum((last * axis.stride + axis.extent) // axis.parts - axis.padding, axis.inputs)
    return int((planes * axis.inputs + end - start).max())


def _backward(problem: Problem, group_size: int, stores: int) -> Launch | None:
    y, x, length = problem.y, problem.x, problem.x.inputs * problem.inner
    segment = length if length <= group_size or length % VECTOR else group_size
    if not (rows := (group_size * stores * VECTOR - (VECTOR - 1) * bool(segment % VECTOR)) // segment):
        return None

    def throughput(choice: tuple[int, int]) -> float:
        band_rows, bands = choice
        rounds = ceil_div(bands * segment, group_size)
        return bands * band_rows / (rounds * (band_rows + min(y.taps, y.inputs - band_rows) + SETUP_ROWS))

    heights = {even_share(y.inputs, ceil_div(rows, pieces)) for pieces in range(1, 9)}
    band_rows, bands = max(((h, n) for h in sorted(heights) for n in range(rows // h, 0, -1)), key=throughput)
    stage = {"group_size": group_size, "stores": min(vectors(bands * band_rows * segment, group_size), stores)}
    stage |= {"band_rows": band_rows, "bands_per_group": bands, "segment": segment, "whole_rows": segment == length}
    inverse, all_bands = pow(x.inputs // (x.inputs & -x.inputs), -1, 2**32), ceil_div(y.inputs, band_rows)
    return problem.launch("shared_tile", width_inverse=inverse, bands=all_bands, candidates=x.windows, **stage)


SHARED_TILE = Method(OPTIONS, _suits, _preferred, _launch)
