"""The register-tile method, which keeps small fixed windows in registers."""

import math

from hostrt.integers import ceil_div, even_share, round_up
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import Launch, Problem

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
    is_fixed = all(axis.parts == 1 and axis.is_dense and axis.stride <= LONGEST_STRIDE for axis in problem.axes)
    is_small = math.prod(axis.extent for axis in problem.axes) <= MAX_TAPS and not problem.has_wide_products
    if problem.inner > 1:
        return is_fixed and is_small and (problem.result_type == "f32" or problem.inner % 2 == 0)
    return is_fixed and is_small and problem.x.outputs >= NARROWEST_PLANE


def _preferred(problem: Problem) -> Configuration:
    y, x, width, narrow = problem.y, problem.x, problem.result_size[2], problem.result_type != "f32"
    storage = "channels last" if problem.inner > 1 else ("16-bit" if narrow else "f32") + ", odd" * (width % 2)
    down, across = (ceil_div(axis.extent, axis.stride) for axis in (y, x))
    windows = DENSE if min(y.extent, x.extent) > 1 else ALONG_ROWS if across > down else ALONG_COLUMNS
    windows = windows if max(down, across) > 2 else APART
    rows, columns = TILES[storage][windows][problem.backward]
    rows = min(rows, 4) if problem.operation == "argmax" else rows
    columns = 3 if "odd" in storage and windows == DENSE and problem.gathered <= 9 else columns
    if "odd" not in storage or columns == 1 or width > 256 * columns:
        return rows, columns if narrow or problem.inner > 1 else math.gcd(columns, width), 128, DIRECT
    if windows == DENSE and _can_stage_source(problem) and max(y.extent, x.extent) <= 5 and x.stride == 1:
        group_size = min(64, 96, 128, 256, key=lambda size: size % ceil_div(width, columns) / size + size / 1024)
        return even_share(problem.result_size[1], 10) if narrow else 9, columns, group_size, BOTH
    return rows, columns, 128 if width <= 128 * columns else 256, RESULT


def _can_stage_source(problem: Problem) -> bool:
    return not problem.is_volumetric and problem.operation != ("max" if problem.backward else "argmax")


def _launch(problem: Problem, rows: int, columns: int, group_size: int, staging: int) -> Launch | None:
    (z, y, x), (slices, height, width), backward = problem.axes, problem.result_size, problem.backward
    interleaved, narrow, lanes = problem.inner > 1, problem.result_type != "f32", math.gcd(problem.inner, VECTOR)
    is_direct, routes = not (interleaved or staging), backward and problem.operation == "max"
    # A tile must hold whole strides of a backward, and whole words of 16-bit results.
    rows = round_up(min(rows, height), y.stride if backward else 1)
    columns = round_up(columns, math.lcm(x.stride if backward else 1, 1 + (narrow and is_direct)))
    step_y, step_x = (rows // y.stride, columns // x.stride) if backward else (rows * y.stride, columns * x.stride)
    load_width = lanes if interleaved or staging == BOTH else math.gcd(problem.source_size[2], step_x, VECTOR)
    store_width = lanes if interleaved else math.gcd(width, columns, VECTOR)
    spare = int(is_direct and store_width == 1 and columns % 2 == 0 and (narrow or backward))
    shifts = load_width == 1 and problem.source_type != "f32" and not (interleaved or staging == BOTH or routes)
    lead_rows, patch_rows = _patch(y, rows, 1, backward)
    lead_columns, patch_columns = _patch(x, columns + spare, load_width // lanes, backward)
    row_results, across, down = (columns + spare) * lanes, ceil_div(width, columns), ceil_div(height, rows)
    if patch_rows * patch_columns * (1 + routes) * lanes > MAX_PATCH_ELEMENTS or rows * row_results > MAX_TILE_ELEMENTS:
        return None
    if not backward and patch_rows * (rows + patch_columns * (staging == BOTH)) * row_results > MAX_UNROLLED_STEPS:
        return None
    bands, loads = 0 if interleaved else group_size // across, 0
    if staging == BOTH:
        loads, (_, source_height, source_width) = ceil_div(step_y * step_x, VECTOR) + 1, problem.source_size
        # Beyond the first band's patch, each takes its step and its share of any rows between planes.
        gap = max(source_height - down * step_y, 0)
        spare_rows = ((loads * group_size - 1) * VECTOR) // source_width - patch_rows - 1 - gap
        fits = _can_stage_source(problem) and patch_columns <= MAX_STAGED_COLUMNS
        bands = min(bands, spare_rows * down // (down * step_y + gap) + 1) if fits else 0
    if staging and bands < 1:
        return None
    digits = {"lane_groups": problem.inner // lanes, "tiles_across": across, "tiles_down": down, "slices": slices}
    group = {"group_size": group_size, "tiles_per_group": bands * across if staging else group_size, "loads": loads}
    group |= {"tiles": problem.outer * math.prod(digits.values()), "stores": staging and rows * columns // VECTOR + 1}
    tile = {"tile_rows": rows, "tile_columns": columns, "spare_columns": spare, "lanes": lanes}
    tile |= {"store_width": store_width, "load_width": load_width + shifts}
    patch = {"patch_slices": ceil_div(z.extent, z.stride) if backward else z.extent, "patch_rows": patch_rows}
    patch |= {"patch_accesses": ceil_div(patch_columns * lanes, load_width + shifts), "lead_rows": lead_rows}
    patch |= {"lead_columns": lead_columns, "shifted_words": shifts * (patch_columns // 2 + 1)}
    divisor = _common_divisor(problem) if problem.operation == "avg" else 0
    return problem.launch("register_tile", divisor=divisor, same_divisors=divisor != 0, **digits | group | tile | patch)


def _common_divisor(problem: Problem) -> int:
    """What every window's sum is divided by, or 0 if they differ."""
    overhangs = any((axis.outputs - 1) * axis.stride + axis.extent > axis.padded for axis in problem.axes)
    are_whole = not overhangs and (problem.counts_padding or all(axis.padded == axis.inputs for axis in problem.axes))
    return problem.divisor_override or are_whole * math.prod(axis.extent for axis in problem.axes)


def _patch(axis: Axis, results: int, group: int, backward: bool) -> tuple[int, int]:
    """How far a tile's patch starts before the tile's origin, and its length, in whole groups."""
    if backward:
        lead, reach = (axis.extent - 1 - axis.padding) // axis.stride, (results - 1 + axis.padding) // axis.stride + 1
    else:
        lead, reach = axis.padding, (results - 1) * axis.stride + axis.extent - axis.padding
    lead = round_up(lead, group)
    return lead, lead + round_up(reach, group)


REGISTER_TILE = Method(OPTIONS, _suits, _preferred, _launch)
