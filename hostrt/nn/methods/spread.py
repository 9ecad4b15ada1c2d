"""The spread methods, for the backward of windows that barely overlap: with an inner axis, and for planes."""

from hostrt.integers import ceil_div, gcd, round_up
from hostrt.nn.geometry import UNIT, Axis
from hostrt.nn.methods.method import (
    THREADS_TO_FILL_A_GPU,
    VECTOR,
    Configuration,
    Method,
    output_rows_over,
    per_vector,
)
from hostrt.nn.problem import KernelCall, Problem, dense_scalars, fast_divisors, flattened, magic, specialized, upright

# What a thread's registers hold, and the rounds that keep it within the loop iterations that some drivers allow.
MAX_CORNERS_PER_THREAD, MAX_ROUNDS = 32, 8
WIDE_INNER = 32
# Each count takes a pipeline of its own, so they are few.
ZONES_PER_THREAD = 1, 2, 3, 5, 7, 10, 14


def _barely_overlaps(problem: Problem) -> bool:
    z, y, x = problem.axes
    return problem.backward and problem.suits_dense_axes and max(z.windows, y.windows, x.windows) <= 2


def _windows(problem: Problem) -> dict[str, int]:
    return {f"windows_{name}": axis.windows for name, axis in zip("zyx", problem.axes, strict=True)}


def _interleaved(problem: Problem, group_size: int, section_rows: int) -> KernelCall:
    # A column has bands. With few channels, though, only a row's threads store side by side.
    problem = upright(flattened(problem) if problem.inner >= WIDE_INNER else problem)
    y, lanes = problem.y, gcd(problem.inner, VECTOR)
    band_sections = ceil_div(min(ceil_div(y.stride, y.parts), y.inputs), section_rows)
    sections = ceil_div((y.inputs + y.padding) * y.parts, y.stride) * band_sections
    scalars = {
        "divisor_override": problem.divisor_override,
        "input_columns_magic": magic(problem.x.inputs),
        "band_sections": band_sections,
        **fast_divisors(lane_groups=problem.inner // lanes, sections=sections),
        **dense_scalars(problem),
    }
    column = {"lanes": lanes, "section_rows": section_rows, **_windows(problem)}
    kernel = specialized("spread", problem, group_size=group_size, **column)
    return KernelCall(kernel, scalars, *problem.volume_shapes())


def zones_along(axis: Axis, windows: int) -> int:
    return (windows - 1) * axis.windows + 1


def zones_over(y: Axis, x: Axis, elements: int) -> int:
    """The most zones from the lowest to the highest under a range of the planes."""
    y, x = (x, UNIT) if y.is_unit else (y, x)
    rows = output_rows_over(y, x.inputs, elements) + 2 * (y.stride > y.extent)  # a gap has the zone beside it
    return zones_along(y, rows) * zones_along(x, x.outputs)


def _planar(problem: Problem, group_size: int, most_rounds: int) -> KernelCall | None:
    problem = flattened(problem)
    (z, y, x), outer, lanes = problem.axes, problem.outer, per_vector(problem.result_type)
    needed = zones_over(y, x, group_size * lanes)
    zones = next((each for each in ZONES_PER_THREAD if each * group_size >= needed), 0)
    if not 0 < zones * problem.gathered <= MAX_CORNERS_PER_THREAD:
        return None
    slabs = lanes * min(problem.result_count // (lanes * lanes * THREADS_TO_FILL_A_GPU) + 1, most_rounds)
    # A slab is whole cache lines if that leaves enough of them, and otherwise whole sectors.
    line = 16 * lanes if outer >= 64 * lanes * slabs else 2 * lanes
    slab_planes = round_up(ceil_div(outer, slabs), line // gcd(z.inputs * y.inputs * x.inputs, lanes))
    divisor = problem.common_divisor
    shape = {"linear": y.is_unit, "narrow": x.inputs < lanes, "same_divisors": divisor != 0, **_windows(problem)}
    kernel = specialized("spread_planar", problem, group_size=group_size, zones_per_thread=zones, **shape)
    scalars = {"slab_planes": min(slab_planes, outer), "divisor": divisor}
    scalars |= {"input_rows_magic": magic(y.inputs), "zone_rows_magic": magic(zones_along(y, y.outputs))}
    scalars |= {"input_columns_magic": magic(x.inputs), "zone_columns_magic": magic(zones_along(x, x.outputs))}
    source, result = problem.volume_shapes()
    return KernelCall(kernel, scalars | dense_scalars(problem), source[:-1], result[:-1])


def _suits_planar(problem: Problem) -> bool:
    return problem.operation == "avg" and problem.inner == 1 and _barely_overlaps(problem)


def _preferred_planar(problem: Problem) -> Configuration:
    if problem.gathered == 1:
        return 128, 1
    return (256, 2) if problem.result_count >= 64 * problem.source_count else (128, 4)


SPREAD = Method(
    {"group_size": (64, 128, 256, 512), "section_rows": (1, 4, 8, 16)},
    lambda problem: problem.inner > 1 and _barely_overlaps(problem),
    lambda _: (128, 16),
    _interleaved,
)
SPREAD_PLANAR = Method(
    {"group_size": (64, 128, 256), "most_rounds": (1, 2, 4, MAX_ROUNDS)}, _suits_planar, _preferred_planar, _planar
)
