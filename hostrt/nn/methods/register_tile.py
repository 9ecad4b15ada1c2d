"""Launching the register-tile kernels, which keep small fixed windows in registers."""

import math
from typing import NamedTuple

from hostrt.integers import ceil_div, round_up
from hostrt.nn.geometry import Axis
from hostrt.nn.problem import Launch, Problem, fast_divisor

MAX_TAPS = 32
LONGEST_STRIDE = 8
# What a thread's registers hold without spilling.
MAX_PATCH_ELEMENTS = 160
MAX_TILE_ELEMENTS = 64
# Narrower rows leave a subgroup's loads scattered.
NARROWEST_PLANE = 4


class Tile(NamedTuple):
    """The results of one thread, and the threads of a workgroup."""

    rows: int
    columns: int
    group_size: int = 128
    whole_rows: bool = False  # whether they should leave through shared memory, as suits an odd width


# The fastest on an H100, forward and backward, by how the result is stored and how the windows lie: barely
# overlapping, overlapping on both axes, or along one. Neighbouring results share loads, but a subgroup's stores
# must still fill whole sectors.
TILES = {
    ("f32", "apart"): (Tile(2, 2), Tile(2, 4)),
    ("f32", "dense"): (Tile(4, 2), Tile(2, 4)),
    ("f32", "row"): (Tile(1, 4), Tile(2, 4)),
    ("f32", "column"): (Tile(8, 2), Tile(8, 2)),
    ("f32, odd", "apart"): (Tile(2, 1), Tile(2, 1)),
    ("f32, odd", "dense"): (Tile(7, 3, whole_rows=True), Tile(7, 4, whole_rows=True)),
    ("f32, odd", "row"): (Tile(2, 1), Tile(2, 1)),
    ("f32, odd", "column"): (Tile(8, 1), Tile(8, 1)),
    ("16-bit", "apart"): (Tile(1, 4), Tile(2, 4)),
    ("16-bit", "dense"): (Tile(4, 4), Tile(4, 4)),
    ("16-bit", "row"): (Tile(1, 8), Tile(1, 8)),
    ("16-bit", "column"): (Tile(8, 4), Tile(8, 4)),
    ("16-bit, odd", "apart"): (Tile(4, 2, whole_rows=True), Tile(4, 2, whole_rows=True)),
    ("16-bit, odd", "dense"): (Tile(7, 3, whole_rows=True), Tile(7, 4, whole_rows=True)),
    ("16-bit, odd", "row"): (Tile(2, 4, whole_rows=True), Tile(2, 4, whole_rows=True)),
    ("16-bit, odd", "column"): (Tile(8, 2, whole_rows=True), Tile(8, 2, whole_rows=True)),
    ("channels last", "apart"): (Tile(1, 1), Tile(2, 1)),
    ("channels last", "dense"): (Tile(4, 2), Tile(4, 2)),
    ("channels last", "row"): (Tile(2, 4), Tile(2, 4)),
    ("channels last", "column"): (Tile(8, 1), Tile(8, 1)),
}


def register_tile(problem: Problem) -> Launch | None:
    """The launch with the best tile that fits, or None if this method does not suit the problem."""
    axes = problem.axes
    if problem.has_wide_products or not all(
        axis.parts == 1 and axis.is_dense and axis.stride <= LONGEST_STRIDE for axis in axes
    ):
        return None
    if math.prod(axis.extent for axis in axes) > MAX_TAPS or (
        problem.inner == 1 and problem.x.outputs < NARROWEST_PLANE
    ):
        return None
    tile = _preferred_tile(problem)
    while (launch := _with_tile(problem, tile)) is None and tile.rows * tile.columns > 1:
        tile = tile._replace(rows=tile.rows // 2) if tile.rows > 1 else tile._replace(columns=tile.columns // 2)
    return launch


def _preferred_tile(problem: Problem) -> Tile:
    y, x, width = problem.y, problem.x, problem.result_size[2]
    if problem.inner > 1:
        storage = "channels last"
    elif problem.result_type == "f32":
        storage = "f32, odd" if width % 2 else "f32"
    else:
        storage = "16-bit, odd" if width % 2 else "16-bit"
    down, across = (ceil_div(axis.extent, axis.stride) for axis in (y, x))
    if min(y.extent, x.extent) == 1 and max(down, across) > 2:
        windows = "row" if across > down else "column"
    else:
        windows = "dense" if max(down, across) > 2 else "apart"
    tile = TILES[storage, windows][problem.backward]
    if storage == "f32":
        return tile._replace(columns=math.gcd(tile.columns, width))
    if storage == "f32, odd" and width > tile.columns * tile.group_size:  # too wide for whole rows
        return tile._replace(columns=1)
    return tile


def _with_tile(problem: Problem, tile: Tile) -> Launch | None:
    """The launch with about this tile, if it fits a thread."""
    z, y, x = problem.axes
    (slices, height, width), interleaved = problem.result_size, problem.inner > 1
    narrow = problem.result_type != "f32"
    lanes = math.gcd(problem.inner, 4)
    if interleaved and narrow and lanes == 1:
        return None
    # A tile must hold whole strides of a backward, and whole words of 16-bit results.
    rows = round_up(min(tile.rows, height), y.stride if problem.backward else 1)
    whole_rows = tile.whole_rows and ceil_div(width, tile.columns) <= tile.group_size
    in_pairs = narrow and not (interleaved or whole_rows)
    columns = round_up(tile.columns, math.lcm(x.stride if problem.backward else 1, 1 + in_pairs))
    source_step = columns // x.stride if problem.backward else columns * x.stride
    load_width = lanes if interleaved else math.gcd(problem.source_size[2], source_step, 4)
    store_width = lanes if interleaved else math.gcd(width, columns, 4)
    spare_columns = int(
        not (interleaved or whole_rows) and store_width == 1 and columns % 2 == 0 and (narrow or problem.backward)
    )

    column_group = 1 if interleaved else load_width
    lead_rows, patch_rows = _patch(y, rows, 1, problem.backward)
    lead_columns, patch_columns = _patch(x, columns + spare_columns, column_group, problem.backward)
    if (
        patch_rows * patch_columns * lanes * (1 + (problem.backward and problem.operation == "max"))
        > MAX_PATCH_ELEMENTS
    ):
        return None
    if rows * (columns + spare_columns) * lanes > MAX_TILE_ELEMENTS:
        return None
    digits = {
        "lane_groups": problem.inner // lanes,
        "tiles_across": ceil_div(width, columns),
        "tiles_down": ceil_div(height, rows),
        "slices": slices,
    }
    return problem.launch(
        "register_tile",
        divisor_override=problem.divisor_override,
        source_count=problem.source_count,
        result_count=problem.result_count,
        tiles=problem.outer * math.prod(digits.values()),
        tiles_per_group=tile.group_size - (tile.group_size % digits["tiles_across"] if whole_rows else 0),
        whole_rows=whole_rows,
        stores=rows * columns // 4 + 1 if whole_rows else 0,
        source_size=problem.source_size,
        result_size=problem.result_size,
        padded_size=[axis.padded for axis in problem.axes],
        **{key: value for name, count in digits.items() for key, value in fast_divisor(name, count).items()},
        **{f"kernel_{name}": axis.extent for name, axis in zip("zyx", problem.axes, strict=True)},
        **{f"stride_{name}": axis.stride for name, axis in zip("zyx", problem.axes, strict=True)},
        **{f"padding_{name}": axis.padding for name, axis in zip("zyx", problem.axes, strict=True)},
        volumetric=problem.is_volumetric,
        interleaved=interleaved,
        tile_rows=rows,
        tile_columns=columns,
        spare_columns=spare_columns,
        lanes=lanes,
        load_width=load_width,
        store_width=store_width,
        patch_slices=ceil_div(z.extent, z.stride) if problem.backward else z.extent,
        patch_rows=patch_rows,
        patch_accesses=patch_columns // column_group,
        lead_rows=lead_rows,
        lead_columns=lead_columns,
        group_size=tile.group_size,
    )


def _patch(axis: Axis, results: int, group: int, backward: bool) -> tuple[int, int]:
    """How far a tile's patch starts before the tile's origin, and its length, in whole groups."""
    if backward:
        lead, reach = (axis.extent - 1 - axis.padding) // axis.stride, (results - 1 + axis.padding) // axis.stride + 1
    else:
        lead, reach = axis.padding, (results - 1) * axis.stride + axis.extent - axis.padding
    lead = round_up(lead, group)
    return lead, lead + round_up(reach, group)
