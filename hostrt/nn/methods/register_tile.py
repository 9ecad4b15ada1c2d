"""The register-tile method, which keeps small fixed windows in registers."""

import math

from hostrt.integers import ceil_div, round_up
from hostrt.nn.geometry import Axis
from hostrt.nn.methods.method import VECTOR, Configuration, Method
from hostrt.nn.problem import Launch, Problem

MAX_TAPS, LONGEST_STRIDE = 32, 8
# What a thread's registers hold without spilling, and MARGIN in the stage's shader.
MAX_PATCH_ELEMENTS, MAX_TILE_ELEMENTS, MAX_STAGED_COLUMNS = 160, 64, 32
# Narrower rows leave a subgroup's loads scattered.
NARROWEST_PLANE = 4
# What passes through shared memory, as suits an odd width.
DIRECT, RESULT, BOTH = range(3)

# The rows and columns of a tile, forward and backward, by how the result is stored and how the windows lie: barely
# overlapping, overlapping on both axes, along rows, or along columns. Neighbouring results share loads, but a
# subgroup's stores must still fill whole sectors.
TILES = {
    "f32": (((2, 2), (2, 4)), ((4, 2), (2, 4)), ((1, 4), (2, 4)), ((8, 2), (8, 2))),
    "f32, odd": (((2, 1), (2, 1)), ((7, 3), (7, 4)), ((2, 1), (2, 1)), ((8, 1), (8, 1))),
    "16-bit": (((1, 4), (2, 4)), ((4, 4), (4, 4)), ((1, 8), (1, 8)), ((8, 4), (8, 4))),
    "16-bit, odd": (((4, 2), (4, 2)), ((7, 3), (7, 4)), ((2, 4), (2, 4)), ((8, 2), (8, 2))),
    "channels last": (((1, 1), (2, 1)), ((4, 2), (4, 2)), ((2, 4), (2, 4)), ((8, 1), (8, 1))),
}
APART, DENSE, ALONG_ROWS, ALONG_COLUMNS = range(4)


def _suits(problem: Problem) -> bool:
    is_fixed = all(axis.parts == 1 and axis.is_dense and axis.stride <= LONGEST_STRIDE for axis in problem.axes)
    is_small = math.prod(axis.extent for axis in problem.axes) <= MAX_TAPS and not problem.has_wide_products
    if problem.inner > 1:
        return is_fixed and is_small and (problem.result_type == "f32" or problem.inner % 2 == 0)
    return is_fixed and is_small and problem.x.outputs >= NARROWEST_PLANE


def _preferred(problem: Problem) -> Configuration:
    y, x, width = problem.y, problem.x, problem.result_size[2]
    storage = ("f32" if problem.result_type == "f32" else "16-bit") + ", odd" * (width % 2)
    down, across = (ceil_div(axis.extent, axis.stride) for axis in (y, x))
    windows = DENSE if min(y.extent, x.extent) > 1 else ALONG_ROWS if across > down else ALONG_COLUMNS
    windows = windows if max(down, across) > 2 else APART
    rows, columns = TILES["channels last" if problem.inner > 1 else storage][windows][problem.backward]
    if problem.inner > 1:
        return rows, columns, 128, DIRECT
    if width % 2 and (storage != "f32, odd" or windows == DENSE) and width <= 128 * columns:
        return rows, columns, 128, RESULT
    return rows, math.gcd(columns, width) if problem.result_type == "f32" else columns, 128, DIRECT


def _launch(problem: Problem, rows: int, columns: int, group_size: int, staging: int) -> Launch | None:
    (z, y, x), (slices, height, width), backward = problem.axes, problem.result_size, problem.backward
    interleaved, narrow, lanes = problem.inner > 1, problem.result_type != "f32", math.gcd(problem.inner, VECTOR)
    # A tile must hold whole strides of a backward, and whole words of 16-bit results.
    is_direct = not (interleaved or staging)
    rows = round_up(min(rows, height), y.stride if backward else 1)
    columns = round_up(columns, math.lcm(x.stride if backward else 1, 1 + (narrow and is_direct)))
    step_y, step_x = (rows // y.stride, columns // x.stride) if backward else (rows * y.stride, columns * x.stride)
    load_width = lanes if interleaved or staging == BOTH else math.gcd(problem.source_size[2], step_x, VECTOR)
    store_width = lanes if interleaved else math.gcd(width, columns, VECTOR)
    spare_columns = int(is_direct and store_width == 1 and columns % 2 == 0 and (narrow or backward))
    has_indices = problem.operation == ("max" if backward else "argmax")
    can_shift = problem.source_type != "f32" and not (interleaved or staging == BOTH or (backward and has_indices))
    shifts = can_shift and load_width == 1
    lead_rows, patch_rows = _patch(y, rows, 1, backward)
    lead_columns, patch_columns = _patch(x, columns + spare_columns, load_width // lanes, backward)
    patch, tile = patch_rows * patch_columns * (1 + (backward and has_indices)), rows * (columns + spare_columns)
    if patch * lanes > MAX_PATCH_ELEMENTS or tile * lanes > MAX_TILE_ELEMENTS or (staging and interleaved):
        return None
    across, down, loads = ceil_div(width, columns), ceil_div(height, rows), 0
    bands = group_size // across
    if staging == BOTH:
        if has_indices or problem.is_volumetric or patch_columns > MAX_STAGED_COLUMNS:
            return None
        loads, (_, source_height, source_width) = ceil_div(step_y * step_x, VECTOR) + 1, problem.source_size
        # Beyond the first band's patch, each takes its step and its share of any rows between planes.
        gap = max(source_height - down * step_y, 0)
        spare_rows = ((loads * group_size - 1) * VECTOR) // source_width - patch_rows - 1 - gap
        bands = min(bands, spare_rows * down // (down * step_y + gap) + 1)
    if staging and bands < 1:
        return None
    return problem.launch(
        "register_tile",
        tiles=problem.outer * slices * down * across * problem.inner // lanes,
        tiles_per_group=bands * across if staging else group_size,
        loads=loads,
        stores=rows * columns // VECTOR + 1 if staging else 0,
        source_size=problem.source_size,
        result_size=problem.result_size,
        padded_size=[axis.padded for axis in problem.axes],
        lane_groups=problem.inner // lanes,
        tiles_across=across,
        tiles_down=down,
        slices=slices,
        tile_rows=rows,
        tile_columns=columns,
        spare_columns=spare_columns,
        lanes=lanes,
        load_width=load_width + shifts,
        shifted_words=shifts * (patch_columns // 2 + 1),
        store_width=1 if staging and not has_indices else store_width,
        patch_slices=ceil_div(z.extent, z.stride) if backward else z.extent,
        patch_rows=patch_rows,
        patch_accesses=ceil_div(patch_columns * lanes, load_width + shifts),
        lead_rows=lead_rows,
        lead_columns=lead_columns,
        group_size=group_size,
    )


def _patch(axis: Axis, results: int, group: int, backward: bool) -> tuple[int, int]:
    """How far a tile's patch starts before the tile's origin, and its length, in whole groups."""
    if backward:
        lead, reach = (axis.extent - 1 - axis.padding) // axis.stride, (results - 1 + axis.padding) // axis.stride + 1
    else:
        lead, reach = axis.padding, (results - 1) * axis.stride + axis.extent - axis.padding
    lead = round_up(lead, group)
    return lead, lead + round_up(reach, group)


REGISTER_TILE = Method(
    {"rows": (1, 2, 4, 7, 8), "columns": (1, 2, 3, 4, 8), "group_size": (128, 256), "staging": (DIRECT, RESULT, BOTH)},
    _suits,
    _preferred,
    _launch,
)
