"""The spread method, for the backward of large windows that barely overlap."""

from hostrt.integers import ceil_div, even_share, gcd, power_of_two_below, round_up
from hostrt.nn.methods.method import (
    THREADS_TO_FILL_A_GPU,
    VECTOR,
    Configuration,
    Method,
    output_rows_over,
    windows_over,
)
from hostrt.nn.problem import KernelCall, Problem, axis_scalars, fast_divisors, specialized

MIN_INPUTS_PER_WINDOW = 16


def _suits(problem: Problem) -> bool:
    y, x = problem.y, problem.x
    if not (problem.backward and problem.suits_fast_axes and windows_over(y, 1) <= 2 and windows_over(x, 1) <= 2):
        return False
    has_few_windows = y.inputs * x.inputs >= MIN_INPUTS_PER_WINDOW * y.outputs * x.outputs
    return problem.inner > 1 or (problem.operation == "avg" and has_few_windows)


def _preferred(problem: Problem) -> Configuration:
    has_room = problem.result_type != "f32" and problem.x.inputs <= 512  # wider rows have too many zones
    return (128, 16) if problem.inner > 1 else (256, 8 if has_room else 4)


def _call(problem: Problem, group_size: int, most_stores: int) -> KernelCall:
    if problem.inner == 1:
        return _planar(problem, group_size, most_stores)
    # A row is stored as a column is, and that has bands.
    y, x = (problem.x, problem.y) if problem.y.is_unit else (problem.y, problem.x)
    outer, inner = problem.outer, problem.inner
    band_rows, lanes = min(ceil_div(y.stride, y.parts), y.inputs), gcd(inner, VECTOR)
    rows = even_share(band_rows, most_stores)
    sections, bands = ceil_div(band_rows, rows), ceil_div((y.inputs + y.padding) * y.parts, y.stride)
    scalars = {
        "section_rows": rows,
        "divisor_override": problem.divisor_override,
        **fast_divisors(lane_groups=inner // lanes, input_columns=x.inputs, sections=sections, bands=bands),
        **axis_scalars("y", y),
        **axis_scalars("x", x),
    }
    kernel = specialized("spread", problem, group_size=group_size, lanes=lanes)
    return KernelCall(kernel, scalars, (outer, y.outputs, x.outputs, inner), (outer, y.inputs, x.inputs, inner))


def _planar(problem: Problem, group_size: int, most_stores: int) -> KernelCall:
    y, x, outer = problem.y, problem.x, problem.outer
    slabs = power_of_two_below(min(problem.result_count // (VECTOR * THREADS_TO_FILL_A_GPU), most_stores, outer))
    slab_planes = min(round_up(ceil_div(outer, slabs), VECTOR // gcd(y.inputs * x.inputs, VECTOR)), outer)
    rows = 2 * output_rows_over(problem, VECTOR * group_size) + (1 if y.stride > y.extent else -1)  # gaps have zones
    zones = rows * (2 * x.outputs - 1) + 1
    capacity = round_up(zones, max(power_of_two_below(zones) // 2, 32))  # two sizes to an octave make few pipelines
    slabs = slabs if slab_planes < outer else 1
    kernel = specialized("spread_planar", problem, group_size=group_size, slabs=slabs, capacity=capacity)
    scalars = {"slab_planes": slab_planes, "divisor_override": problem.divisor_override}
    scalars |= axis_scalars("y", y) | fast_divisors(input_rows=y.inputs, zone_rows=2 * y.outputs - 1)
    scalars |= axis_scalars("x", x) | fast_divisors(input_columns=x.inputs, zone_columns=2 * x.outputs - 1)
    return KernelCall(kernel, scalars, (outer, y.outputs, x.outputs), (outer, y.inputs, x.inputs))


SPREAD = Method({"group_size": (64, 128, 256, 512), "most_stores": (1, 4, 8, 16)}, _suits, _preferred, _call)
