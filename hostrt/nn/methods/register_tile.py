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
OPTIONS = {"rows": (1, 2, 4, 7, 9), "columns": (1, 2, 3, 4, 5, 8, 12), "group_size": (64, 128, 256), "staging": STAGING}
# The rows and columns of a tile, forward and backward, by how the result is stored and how the windows lie.
# Neighbouring results share loads, but a subgroup's stores must still fill whole sectors.
APART, TOUCHING, DENSE, ALONG_ROWS, ALONG_COLUMNS = range(5)
TILES = {
    "f32": (((1, 2), (2, 4)), ((2, 2), (2, 4)), ((4, 2), (2, 4)), ((1, 4), (2, 4)), ((8, 2), (8, 2))),
    "f32, odd": (((2, 1), (8, 2)), ((2, 1), (8, 2)), ((7, 3), (7, 4)), ((1, 12), (1, 12)), ((8, 1), (8, 1))),
    "16-bit": (((1, 4), (2, 4)), ((2, 4), (4, 4)), ((7, 4), (4, 4)), ((1, 8), (1, 8)), ((8, 4), (8, 4))),
    "16-bit, odd": (((3, 4), (4, 6)), ((3, 4), (4, 6)), ((7, 3), (7, 4)), ((1, 12), (1, 12)), ((8, 2), (8, 2))),
    "channels last": (((1, 1), (2, 1)), ((4, 1), (2, 1)), ((4, 2), (4, 2)), ((2, 4), (2, 4)), ((8, 1), (8, 1))),
}


def _suits(problem: Problem) -> bool:
    z, y, x = problem.axes
    if problem.is_adaptive or problem.has_wide_products or not problem.is_dense:
        return False
    if z.extent * y.extent * x.extent > MAX_TAPS or max(z.stride, y.stride, x.stride) > LONGEST_STRIDE:
        return False
    if problem.inner > 1:
        return problem.result_type == "f32" or problem.inner % 2 == 0
    return (x.inputs if problem.backward else x.outputs) >= NARROWEST_PLANE


def stores_directly(problem: Problem) -> bool:
    """Whether a planar tile's rows fill sectors as they are stored. The others are "odd", and are mostly staged."""
    width, stride = problem.result_size[2], problem.x.stride
    if problem.y.is_unit and (problem.backward or stride == 1):
        return width % VECTOR == 0 and VECTOR % stride == 0
    if not problem.backward:
        return width % (VECTOR if problem.result_type != "f32" and problem.y.windows > 1 else 2) == 0
    # Staged, 16-bit results leave in wider stores. That pays if little else is to be done for each.
    is_light = problem.result_type != "f32" and stride > 1 and (problem.operation == "avg" or problem.gathered == 1)
    return width % (2 * VECTOR) == 0 and VECTOR % stride == 0 and not is_light


def _tile(problem: Problem, is_odd: bool) -> tuple[int, int, int]:
    """How the windows lie, and the rows and columns of a tile."""
    y, x, (_, height, width), narrow = problem.y, problem.x, problem.result_size, problem.result_type != "f32"
    down, across = ceil_div(y.extent, y.stride), ceil_div(x.extent, x.stride)
    windows = DENSE if min(y.extent, x.extent) > 1 else ALONG_ROWS if across > down else ALONG_COLUMNS
    windows = windows if max(down, across) > 2 else TOUCHING if min(down, across) > 1 else APART
    if is_odd and y.extent == 1 and (problem.backward or x.stride == 1):
        windows = ALONG_ROWS
    elif is_odd and width % 2 == 0 and problem.gathered <= 9:  # rows start at whole words
        if not problem.backward:
            return APART, 7 if problem.z.is_unit else 2, 2
        is_wide = width > 512 or (narrow and (windows == DENSE or height < 24))
        return (APART, 4, 6) if is_wide else (APART, 8, 4 if narrow else 2)
    storage = "channels last" if problem.inner > 1 else ("16-bit" if narrow else "f32") + ", odd" * is_odd
    rows, columns = TILES[storage][windows][problem.backward]
    if problem.operation == "argmax" and windows == DENSE:
        rows, columns = 4, columns if is_odd or problem.inner > 1 else VECTOR
    return windows, rows, 3 if is_odd and windows == DENSE and problem.gathered <= 9 else columns


def _preferred(problem: Problem) -> Configuration:
    y, x, width, narrow = problem.y, problem.x, problem.result_size[2], problem.result_type != "f32"
    is_odd = problem.inner == 1 and not stores_directly(problem)
    windows, rows, columns = _tile(problem, is_odd)
    if not is_odd or (columns == 1 and not problem.backward) or (rows > 1 and width > 256 * columns):
        rows = 2 if is_odd and problem.backward and windows <= TOUCHING else rows
        return rows, columns if narrow or problem.inner > 1 else gcd(columns, width), 128, DIRECT
    if windows == DENSE and _can_stage_source(problem) and max(y.extent, x.extent) <= 5 and x.stride == 1:
        group_size = _fullest_group(ceil_div(width, columns))
        return even_share(problem.result_size[1], 10) if narrow else 9, columns, group_size, BOTH
    return rows, columns, 128 if rows == 1 or width <= 128 * columns else 256, RESULT


@lifted
def _fullest_group(across: int) -> int:
    return min(64, 96, 128, 256, key=lambda size: size % across / size + size / 1024)


def _can_stage_source(problem: Problem) -> bool:
    return problem.z.is_unit and not (problem.backward and problem.operation == "max")


def _call(problem: Problem, rows: int, columns: int, group_size: int, staging: int) -> KernelCall | None:
    (z, y, x), (slices, height, width) = problem.axes, problem.result_size
    _, source_height, source_width = problem.source_size
    if staging and (problem.inner > 1 or (staging == BOTH and not _can_stage_source(problem))):
        return None
    divisor, lanes = problem.common_divisor if problem.operation == "avg" else 0, gcd(problem.inner, VECTOR)
    backward, interleaved, narrow = problem.backward, problem.inner > 1, problem.result_type != "f32"
    is_direct, routes = not (interleaved or staging), backward and problem.operation == "max"
    # A tile must hold whole strides of a backward, and whole words of 16-bit results.
    rows = round_up(min(rows, height), y.stride if backward else 1)
    is_paired = narrow and backward and staging == RESULT
    columns = round_up(columns, math.lcm(x.stride if backward else 1, 1 + (is_paired or (narrow and is_direct))))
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
    per_store = VECTOR * (1 + is_paired)
    stores = ceil_div(rows * columns + (not backward), per_store)  # a backward's speed is bound by its stage's size
    constants |= {"stores": staging and stores, "paired": is_paired, "same_divisors": divisor != 0}
    constants |= {"tile_rows": rows, "tile_columns": columns, "spare_columns": spare, "lanes": lanes}
    constants |= {"store_width": store_width, "load_width": load_width + shifts}
    constants |= {"patch_slices": ceil_div(z.extent, z.stride) if backward else z.extent, "patch_rows": patch_rows}
    constants |= {"patch_accesses": ceil_div(patch_columns * lanes, load_width + shifts), "rows_before": rows_before}
    constants |= {"columns_before": columns_before, "shifted_words": shifts * (patch_columns // 2 + 1)}
    kernel = specialized("register_tile", problem, **constants)
    across, down = ceil_div(width, columns), ceil_div(height, rows)
    # A workgroup's results must be one range, which tiles of one row are anywhere. It can start within a store.
    room = (stores * group_size - 1) * per_store + 1
    band_tiles, band_results = (1, columns) if rows == 1 and staging == RESULT else (across, rows * width)
    bands = min(group_size // band_tiles, room // band_results)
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
        "tiles_per_group": bands * band_tiles if staging else group_size,
        "divisor": divisor,
        "source_size": problem.source_size,
        "result_size": problem.result_size,
        "padded_size": (z.padded, y.padded, x.padded),
        **fast_divisors(lane_groups=lane_groups, tiles_across=across, tiles_down=down, slices=slices),
    }
    return KernelCall(kernel, scalars, problem.source_count, problem.result_count)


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
