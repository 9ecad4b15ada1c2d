"""Which variant computes a matrix product, and how the product is cut up for it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div, power_of_two_below, round_up
from hostrt.operators.batches import batch_bytes
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from hostrt.symbols import lifted

NAME = "array_matmul"
# A thin product has at most so many rows or columns. Cooperative matrices take over earlier, unless both are few.
THIN_LINES, COOPERATIVE_THIN_LINES, TINY_LINES = 16, 4, 32
# The inner axis is split into parts of at least so many steps, until there are enough workgroups to keep a GPU busy.
MIN_PART_STEPS, BUSY_GROUPS, BUSY_LARGEST_GROUPS = 256, 512, 128
# A large tile is used if it gives half as many workgroups, with parts of this length.
LARGE_PART_STEPS = 1024
# Longer sums would lose accuracy, and pass lavapipe's limit on a thread's loops.
MAX_PART_STEPS, MAX_THREAD_STEPS = 2**15, 2**10
# A thin product is shared out until it has so many threads.
BUSY_THIN_THREADS, SOFTWARE_BUSY_THREADS = 2**18, 2**8
# A thin product's thread has so many steps before a second pass is worth its barrier.
SPLIT_THREAD_STEPS = 32
# So many neighbouring threads read neighbouring quads.
NEIGHBOURS = 8


class Sizes(NamedTuple):
    matrices: int
    rows: int
    columns: int
    steps: int  # of the inner axis

    def pieces(self, tile: tuple[int, int]) -> int:
        return self.matrices * ceil_div(self.rows, tile[0]) * ceil_div(self.columns, tile[1])


class Tiling(NamedTuple):
    """A variant with its constants."""

    kernel: Kernel
    tile: tuple[int, int]  # the rows and columns of a piece
    threads: int
    constants: dict[str, int]

    @property
    def is_cooperative(self) -> bool:
        return self.kernel.variant.startswith("cooperative")

    @property
    def busy_groups(self) -> int:
        """A workgroup with the largest tile takes all the registers of its part of a GPU."""
        return BUSY_LARGEST_GROUPS if self.tile[1] > 128 else BUSY_GROUPS


class Method(NamedTuple):
    tiling: Tiling
    part_steps: int
    lanes: int  # the threads that share a piece


class _Shape(NamedTuple):
    """A cooperative workgroup's subgroups and a subgroup's matrices, down and across, and the matrices of a slice."""

    row_subgroups: int
    column_subgroups: int
    row_matrices: int
    column_matrices: int
    depths: int


# The large one is the fastest on an H200. On RDNA3 a matrix of float16 takes twice the registers.
_NVIDIA_SHAPES = _Shape(2, 4, 4, 4, 2), _Shape(2, 2, 2, 2, 4)
_OTHER_SHAPES = _Shape(4, 2, 2, 4, 2), _Shape(2, 2, 2, 2, 2)


@lru_cache(maxsize=64)
def tilings(info: DeviceInfo, compute_type: str, is_half: bool) -> list[Tiling]:
    """A large one if there is any, and then a small one. `is_half` is for two factors of float16."""
    variants = [each for each in Registry.builtin().variants(NAME) if each.dtype == compute_type]
    usable = {each.variant: each for each in variants if not unsupported_reason(each, info)}
    for side in (16, 8) if is_half else ():
        if (kernel := usable.get(f"cooperative_{side}")) and (found := list(_cooperative(info, kernel, side))):
            return found
    sides = [(side, kernel) for side in (128, 64) if (kernel := usable.get(f"tiled_{side}"))]
    return [Tiling(kernel, (side, side), int(kernel.workgroup[0]), {}) for side, kernel in sides]


def _cooperative(info: DeviceInfo, kernel: Kernel, side: int) -> Iterator[Tiling]:
    shapes = _NVIDIA_SHAPES if is_nvidia(info) else _OTHER_SHAPES
    for shape in shapes[info.kind == "software" :]:  # such a driver is slow to compile the large one
        down, across, rows, columns, _ = shape
        constants = {**shape._asdict(), "threads": down * across * (required_subgroup_size(kernel, info) or 1)}
        if not unsupported_reason(kernel, info, {**kernel.defaults, **constants}):
            yield Tiling(kernel, (down * rows * side, across * columns * side), constants["threads"], constants)


def is_nvidia(info: DeviceInfo) -> bool:
    return info.driver.startswith("NVIDIA")


def choose_tiling(info: DeviceInfo, compute_type: str, is_half: bool, sizes: Sizes) -> Tiling | None:
    """None for a thin product."""
    *larger, small = tilings(info, compute_type, is_half)
    has_cores = small.is_cooperative and (sizes.rows > TINY_LINES or sizes.columns > TINY_LINES)
    most_thin = COOPERATIVE_THIN_LINES if has_cores else THIN_LINES
    if sizes.rows <= most_thin or sizes.columns <= most_thin:
        return None
    for large in larger if info.kind == "discrete" else ():
        is_filled = sizes.rows > large.tile[0] // 2 and sizes.columns > large.tile[1] // 2
        if is_filled and 2 * sizes.pieces(large.tile) * ceil_div(sizes.steps, LARGE_PART_STEPS) >= large.busy_groups:
            return large
    return small


def tiled(info: DeviceInfo, tiling: Tiling, sizes: Sizes) -> Method:
    # A GPU has no limit on loops, so there the parts may be longer where their sums would take much memory.
    fitting = batch_bytes(info) // (8 * sizes.matrices * sizes.rows * sizes.columns)
    most_parts = sizes.steps if info.kind == "software" else fitting
    filling = tiling.busy_groups // sizes.pieces(tiling.tile)
    return Method(tiling, _part_steps(sizes.steps, filling, most_parts), tiling.threads)


@lifted
def _part_steps(steps: int, filling: int, most_parts: int) -> int:
    parts = max(min(filling, steps // MIN_PART_STEPS), ceil_div(steps, MAX_PART_STEPS))
    return round_up(ceil_div(steps, max(min(parts, most_parts), 1)), 64)


def thin(info: DeviceInfo, compute_type: str, sizes: Sizes, runs_along_steps: bool) -> Method:
    """`runs_along_steps` is of the larger factor."""
    tile, is_software = (1 if sizes.rows == 1 else 4, 4), info.kind == "software"
    # More threads can share a column without a second pass, if each needs few registers.
    is_wide = info.kind == "discrete" and sizes.rows == 1 and not runs_along_steps and compute_type.endswith("32")
    threads = 1024 if is_wide and min(info.max_workgroup[0], info.max_workgroup_threads) >= 1024 else 256
    constants = {"own_rows": tile[0], "threads": threads, "lanes_adjoin": runs_along_steps}
    tiling = Tiling(Registry.builtin().find(NAME, "thin", compute_type), tile, threads, constants)
    busy = SOFTWARE_BUSY_THREADS if is_software else BUSY_THIN_THREADS
    return Method(tiling, *_shares(sizes.pieces(tile), sizes.steps, threads, busy, runs_along_steps))


@lifted
def _shares(pieces: int, steps: int, threads: int, busy: int, runs_along_steps: bool) -> tuple[int, int]:
    """The steps of a part, and the lanes of a team."""
    needed = ceil_div(steps, MAX_THREAD_STEPS)
    wanted = max(busy // pieces, 2 * needed - 1, NEIGHBOURS * runs_along_steps)
    most_lanes = threads if runs_along_steps else threads // min(NEIGHBOURS, pieces)
    lanes = power_of_two_below(min(wanted, most_lanes, steps // 8))
    parts = max(min(busy // (pieces * lanes), steps // (lanes * SPLIT_THREAD_STEPS)), ceil_div(needed, lanes))
    return round_up(ceil_div(steps, parts), 4 * lanes), lanes
