"""The register-tile method, which keeps small fixed windows in registers."""

import math

from hostrt.integers import ceil_div, even_share, gcd, round_up
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import KernelCall, Problem, fast_divisors, specialized
from hostrt.symbols import lifted

MAX_TAPS, LONGEST_STRIDE = 32, 8
# What a thread's registers hold without spilling, and MARGIN in the stage's shader.
MAX_PATCH_ELEMENTS, MAX_TILE_ELEMENTS, MAX_STAGED_COLUMNS = 160, 64, 32
# NVIDIA's driver does not unroll a forward's loops if they have many more steps, and it is then 50 times slower.
MAX_UNROLLED_STEPS = 720
# Narrower rows leave a subgroup's loads scattered.
NARROWEST_PLANE = 4
# What passes through shared memory, as suits an odd width: nothing, the result, or the source too.
DIRECT, RESULT, BOTH = STAGING = range(3)
OPTIONS = {"rows": (1, 2, 4, 7, 9), "columns": (1, 2, 3, 4, 5, 8), "group_size": (64, 128, 256), "staging": STAGING}
# The rows and columns of a tile, forward and backward, by how the result is stored and how the windows lie.
# Neighbouring results share loads, but a subgroup's stores must still fill whole sectors.
APART, DENSE, ALONG_ROWS, ALONG_COLUMNS = range(4)
TILES = {
    "f32": (((1, 2), (2, 4)), ((4, 2), (2, 4)), ((1, 4), (2, 4)), ((8, 2), (8, 2))),
    "f32, odd": (((2, 1), (8, 2)), ((7, 3), (7, 4)), ((2, 1), (2, 1)), ((8, 1), (8, 1))),
    "16-bit": (((1, 4), (2, 4)), ((7, 4), (4, 4)), ((1, 8), (1, 8)), ((8, 4), (8, 4))),
    "16-bit, odd": (((3, 4), (2, 6)), ((7, 3), (7, 4)), ((2, 4), (2, 4)), ((8, 2), (8, 2))),
    "channels last": (((1, 1), (2, 1)), ((4, 2), (4, 2)), ((2, 4), (2, 4)), ((8, 1), (8, 1))),
}


def _suits(problem: Problem) -> bool:
    z, y, x = problem.axes
    if problem.is_adaptive or problem.has_wide_products or not problem.is_dense:
        return False
    if z.extent * y.extent * x.extent > MAX_TAPS or max(z.stride, y.stride, x.stride) > LONGEST_STRIDE:
        return False
    if problem.inner > 1:
        return problem.result_type == "f32" or problem.inner % 2 == 0
    return x.outputs >= NARROWEST_PLANE


def _preferred(problem: Problem) -> Configuration:
    y, x, width, narrow = problem.y, problem.x, problem.result_size[2], problem.result_type != "f32"
    storage = "channels last" if problem.inner > 1 else ("16-bit" if narrow else "f32") + ", odd" * (width % 2)
    down, across = ceil_div(y.extent, y.stride), ceil_div(x.extent, x.stride)
    windows = DENSE if min(y.extent, x.extent) > 1 else ALONG_ROWS if across > down else ALONG_COLUMNS
    windows = windows if max(down, across) > 2 else APART
    rows, columns = TILES[storage][windows][problem.backward]
    rows = min(rows, 4) if problem.operation == "argmax" else rows
    columns = 3 if "odd" in storage and windows == DENSE and problem.gathered <= 9 else columns
    if "odd" not in storage or columns == 1 or width > 256 * columns:
        return rows, columns if narrow or problem.inner > 1 else gcd(columns, width), 128, DIRECT
    if windows == DENSE and _can_stage_source(problem) and max(y.extent, x.extent) <= 5 and x.stride == 1:
        group_size = _fullest_group(ceil_div(width, columns))
        return even_share(problem.result_size[1], 10) if narrow else 9, columns, group_size, BOTH
    return rows, columns, 128 if width <= 128 * columns else 256, RESULT


@lifted
def _fullest_group(across: int) -> int:
    return min(64, 96, 128, 256, key=lambda size: size % across / size + size / 1024)


def _can_stage_source(problem: Problem) -> bool:
    return problem.z.is_unit and problem.operation != ("max" if problem.backward else "argmax")


def _call(problem: Problem, rows: int, columns: int, group_size: int, staging: int) -> KernelCall | None:
    (z, y, x), (slices, height, width) = problem.axes, problem.result_size
    _, source_height, source_width = problem.source_size
    if staging and (problem.inner > 1 or (staging == BOTH and not _can_stage_source(problem))):
        return None
    divisor, lanes = _common_divisor(problem) if problem.operation == "avg" else 0, gcd(problem.inner, VECTOR)
    backward, interleaved, narrow = problem.backward, problem.inner > 1, problem.result_type != "f32"
    is_direct, routes = not (interleaved or staging), backward and problem.operation == "max"
    # A tile must hold whole strides of a backward, and whole words of 16-bit results.
    rows = round_up(min(rows, height), y.stride if backward else 1)
    columns = round_up(columns, math.lcm(x.stride if backward else 1, 1 + (narrow and is_direct)))
    step_y, step_x = (rows // y.stride, columns // x.stride) if backward else (rows * y.stride, columns * x.stride)
    load_width = lanes if interleaved or staging == BOTH else gcd(gcd(source_width, VECTOR), step_x)
    store_width = lanes if interleaved else gcd(gcd(width, VECTOR), columns)
    spare = int(is_direct and store_width == 1 and columns % 2 == 0 and (narrow or backward))
    shifts = load_width == 1 and problem.source_type != "f32" and not (interleaved or staging == BOTH or routes)
    rows_before, patch_rows = _patch(y, rows, 1, backward)
    columns_before, patch_columns = _patch(x, columns + spare, load_width // lanes, backward)
    row_results = (columns + spare) * lanes
    if patch_rows * patch_columns * (1 + routes) * lanes > MAX_PATCH_ELEMENTS or rows * row_results > MAX_TILE_ELEMENTS:
        return None
    if not backward and patch_rows * (rows + patch_columns * (staging == BOTH)) * row_results > MAX_UNROLLED_STEPS:
        return None
    if staging == BOTH and patch_columns > MAX_STAGED_COLUMNS:
        return None
    constants = {"group_size": group_size, "loads": ceil_div(step_y * step_x, VECTOR) + 1 if staging == BOTH else 0}
    constants |= {"stores": staging and rows * columns // VECTOR + 1, "same_divisors": divisor != 0}
    constants |= {"tile_rows": rows, "tile_columns": columns, "spare_columns": spare, "lanes": lanes}
    constants |= {"store_width": store_width, "load_width": load_width + shifts}
    constants |= {"patch_slices": ceil_div(z.extent, z.stride) if backward else z.extent, "patch_rows": patch_rows}
    constants |= {"patch_accesses": ceil_div(patch_columns * lanes, load_width + shifts), "rows_before": rows_before}
    constants |= {"columns_before": columns_before, "shifted_words": shifts * (patch_columns // 2 + 1)}
    kernel = specialized("register_tile", problem, **constants)
    across, down = ceil_div(width, columns), ceil_div(height, rows)
    bands = group_size // across
    if staging == BOTH:
        # Beyond the first band's patch, each takes its step and its share of any rows between planes.
        gap, loaded = max(source_height - down * step_y, 0), (constants["loads"] * group_size - 1) * VECTOR
        spare_rows = loaded // source_width - patch_rows - 1 - gap
        bands = min(bands, spare_rows * down // (down * step_y + gap) + 1)
    if staging and bands < 1:
        return None
    lane_groups = problem.inner // lanes
    scalars = {
        "tiles": problem.outer * lane_groups * across * down * slices,
        "tiles_per_group": bands * across if staging else group_size,
        "divisor": divisor,
        "source_size": problem.source_size,
        "result_size": problem.result_size,
        "padded_size": (z.padded, y.padded, x.padded),
        **fast_divisors(lane_groups=lane_groups, tiles_across=across, tiles_down=down, slices=slices),
    }
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


def _common_divisor(problem: Problem) -> int:
    """What every window's sum is divided by, or 0 if they differ."""
    z, y, x = problem.axes
    are_whole = not (z.overhangs or y.overhangs or x.overhangs) and (problem.counts_padding or not problem.is_padded)
    return problem.divisor_override or are_whole * z.extent * y.extent * x.extent


def _patch(axis: Axis, results: int, group: int, backward: bool) -> tuple[int, int]:
    """How far a tile's patch starts before the tile's origin, and its length, in whole groups."""
    extent, stride, padding = axis.extent, axis.stride, axis.padding
    if backward:
        before, reach = (extent - 1 - padding) // stride, (results - 1 + padding) // stride + 1
    else:
        before, reach = padding, (results - 1) * stride + extent - padding
    before = round_up(before, group)
    return before, before + round_up(reach, group)


REGISTER_TILE = Method(OPTIONS, _suits, _preferred, _call)
