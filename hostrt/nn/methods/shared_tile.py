"""The shared-tile method, which pools large and adaptive windows through shared memory."""

import bisect
import operator
from functools import lru_cache, partial

import numpy as np

from hostrt.integers import ceil_div, even_share, gcd, power_of_two_below
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import VECTOR, Configuration, Method, repeats, vectors
from hostrt.nn.problem import KernelCall, Problem, axis_scalars, fast_divisors, magic, specialized
from hostrt.symbols import lifted

OPTIONS = {"group_size": (64, 96, 128, 256), "accesses": (2, 3, 4, 5, 8), "most_runs": (1, 4)}
MAX_COLUMNS, MAX_CANDIDATES, BANKS = 16, 32, 32
# The width of bins follows the image's, so all from one of these up to the next share a pipeline.
BIN_WIDTHS = 1, 4, 6, 10, 12, MAX_COLUMNS
# With longer serial runs, the general kernel's reduction groups are faster.
MAX_TAPS_PER_THREAD = 192
# Finding a column's windows costs about as much as summing this many rows.
SETUP_ROWS = 8
# How many results of each search are kept. Images of ever new sizes still repeat each of their sides.
REMEMBERED = 2**14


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


def _call(problem: Problem, group_size: int, accesses: int, most_runs: int) -> KernelCall | None:
    if problem.backward:
        return _backward(problem, group_size, accesses) if most_runs == 1 else None
    y, x = problem.y, problem.x
    per_word = 1 if problem.source_type == "f32" or problem.operation == "argmax" else 2
    width = VECTOR * per_word
    slack = width - gcd(x.inputs, width)  # how far into an access a row can start
    capacity = group_size * accesses * width - slack
    if not (rows := _rows_within(y, capacity // x.inputs, group_size // x.outputs)):
        return None
    rows -= rows % y.outputs if rows > y.outputs else 0
    threads_per_output = power_of_two_below(min(group_size // (rows * x.outputs), y.taps, group_size & -group_size))
    if ceil_div(y.taps, threads_per_output) * x.taps > MAX_TAPS_PER_THREAD:
        return None
    length = _rows_under(y, rows) * x.inputs
    # Runs repeat only if each is whole planes, and starts where the last one ends.
    can_repeat = rows % y.outputs == 0 and length == rows // y.outputs * y.inputs * x.inputs
    runs = repeats(ceil_div(problem.outer * y.outputs, rows) * group_size, most_runs if can_repeat else 1)
    loads = ceil_div(length + slack, group_size * width)
    # Bins in the largest workgroups always get the skew, which is cheap, and so take half the pipelines.
    skewed = (x.is_binned and group_size == 256) or _shares_banks(y, x, group_size // threads_per_output, per_word)
    min_columns, max_columns = _column_range(x)
    kernel = specialized(
        "shared_tile",
        problem,
        group_size=group_size,
        loads=loads if loads <= 2 else accesses,
        threads_per_output=threads_per_output,
        min_columns=min_columns,
        max_columns=max_columns,
        skewed=skewed,
        adaptive=x.is_binned or problem.is_adaptive,
    )
    scalars = {
        "rows_per_run": rows,
        "runs_per_group": runs,
        "divisor_override": problem.divisor_override,
        **fast_divisors(output_rows=y.outputs, output_columns=x.outputs),
        **axis_scalars("y", y, "inputs", "outputs"),
        **axis_scalars("x", x, "inputs", "outputs"),
    }
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


@lifted
def _column_range(x: Axis) -> tuple[int, int]:
    """Bounds on the columns of a window."""
    if x.is_global:
        return x.taps, x.taps
    if x.is_binned and x.taps > 1:  # bins differ by one column at most
        above = bisect.bisect_left(BIN_WIDTHS, x.taps)
        return BIN_WIDTHS[above - 1], BIN_WIDTHS[above]
    is_clipped = x.padding > 0 or ((x.outputs - 1) * x.stride + x.extent) // x.parts > x.inputs
    return 1 if is_clipped else max(x.taps - 2, 1), x.taps


@lifted
def _shares_banks(y: Axis, x: Axis, windows: int, per_word: int) -> bool:
    """Whether five of a subgroup's threads would start in one bank, if a workgroup takes so many windows at once."""
    height, down, width, across = y.inputs, y.outputs, x.inputs, x.outputs
    corners = [
        ((window := thread % windows) // across * height // down + thread // windows) * width
        + window % across * width // across
        for thread in range(BANKS)
    ]
    banks = sorted([corner // per_word % BANKS for corner in corners])
    return any(map(operator.eq, banks, banks[4:]))


@lifted
def _rows_within(axis: Axis, input_rows: int, most: int) -> int:
    """The most output rows that have no more input rows under them."""
    return bisect.bisect(range(1, most + 1), input_rows, key=partial(_rows_under, axis))


@lifted
@lru_cache(REMEMBERED)
def _rows_under(axis: Axis, output_rows: int) -> int:
    """The most input rows under a run of output rows, which starts at a multiple of its length."""
    first = np.arange(0, axis.outputs, gcd(output_rows, axis.outputs))
    planes, last = np.divmod(first + output_rows - 1, axis.outputs)
    start = np.maximum(first * axis.stride // axis.parts - axis.padding, 0)
    end = np.minimum((last * axis.stride + axis.extent) // axis.parts - axis.padding, axis.inputs)
    return int((planes * axis.inputs + end - start).max())


def _backward(problem: Problem, group_size: int, stores: int) -> KernelCall | None:
    y, x, length = problem.y, problem.x, problem.x.inputs * problem.inner
    segment = length if length <= group_size or length % VECTOR else group_size
    if not (rows := (group_size * stores * VECTOR - (VECTOR - 1) * bool(segment % VECTOR)) // segment):
        return None
    band_rows, bands = _bands(y, rows, segment, group_size)
    kernel = specialized(
        "shared_tile",
        problem,
        group_size=group_size,
        stores=min(vectors(bands * band_rows * segment, group_size), stores),
        candidates=x.windows,
        whole_rows=segment == length,
    )
    scalars = {
        "band_rows": band_rows,
        "bands_per_group": bands,
        "width_inverse": lifted(pow)(x.inputs // (x.inputs & -x.inputs), -1, 2**32),
        "divisor_override": problem.divisor_override,
        "inner_magic": magic(problem.inner),
        **fast_divisors(bands=ceil_div(y.inputs, band_rows), segment=segment),
        **axis_scalars("y", y),
        **axis_scalars("x", x),
    }
    return KernelCall(kernel, scalars, *problem.image_shapes())


@lifted
def _bands(y: Axis, rows: int, segment: int, group_size: int) -> tuple[int, int]:
    """The height and number of a workgroup's bands that give the most rows for their work."""
    most = 0.0
    for height in sorted({even_share(y.inputs, ceil_div(rows, bands)) for bands in range(1, 9)}):
        count, rounds = _fullest_bands(rows // height, segment, group_size)
        throughput = count * height / (rounds * (height + min(y.taps, y.inputs - height) + SETUP_ROWS))
        if throughput > most:
            most, best = throughput, (height, count)
    return best


@lru_cache(REMEMBERED)
def _fullest_bands(most: int, segment: int, group_size: int) -> tuple[int, int]:
    """The number of bands whose columns leave the fewest threads idle, and the rounds that those take."""
    choices = ((count, ceil_div(count * segment, group_size)) for count in range(most, 0, -1))
    return max(choices, key=lambda choice: choice[0] / choice[1])


SHARED_TILE = Method(OPTIONS, _suits, _preferred, _call)
