"""How an assignment is cut up: which scan, in what tiles, and how much of it goes in one dispatch."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div, even_share, power_of_two_below, round_up
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import required_subgroup_size, unsupported_reason

# The method to assign that has no scan, and so takes a single pass.
DIRECT = "direct"
# Work is counted in rows x codes x values, and a row meets a code at the cost of this many more values.
PAIR_OVERHEAD = 16
# Up to this much, a scan would not repay its three passes.
DIRECT_WORK, SOFTWARE_DIRECT_WORK = 2**26, 2**22
DIRECT_CODES = 8

# The work of one dispatch. It must end well within two seconds even if every code ties. Vulkan does not
# say how fast a device is, but a card's memory grows with its speed; a shared memory says nothing.
WORK_PER_CARD_BYTE, SMALL_DEVICE_WORK = 2, 2**31
# Loop iterations of one thread. lavapipe ends a thread's loops after 65,535.
THREAD_STEPS, SOFTWARE_THREAD_STEPS = 2**19, 60_000
# A piece of the codebook. More codes would take more bits from each key.
PIECE_CODES, PIECE_VALUES, SOFTWARE_PIECE_VALUES = 2**14, 2**22, 2**21
# A block of rows, which keeps every grid within 65,535 workgroups.
BLOCK_ROWS, BLOCK_BYTES, BLOCKS_IN_MEMORY = 2**21, 2**29, 16

RERANK_THREADS = 128
BUSY_THREADS, SOFTWARE_BUSY_THREADS = 2**17, 2**10
# Rows and codes are padded to a multiple of this.
PANEL = 128
PORTABLE_SLICE, PORTABLE_COLUMNS = 8, 16
# Short vectors cost less to multiply than their scores do to keep, so if there are many they are kept in groups.
CODES_PER_KEY, GROUPED_CODES_PER_VALUE = {8: 8, 32: 4}, 128  # by the most values of a vector


class Tiling(NamedTuple):
    """The cooperative scan's work, in matrices."""

    depth_tiles: int  # the most that a subgroup's registers hold of each row
    subgroups: int
    row_tiles: int
    stage_tiles: int


# The fastest on an H100, by the width of the vectors.
TILINGS = (Tiling(2, 4, 4, 8), Tiling(4, 4, 4, 4), Tiling(8, 8, 2, 4), Tiling(16, 8, 2, 2))
SLICED_TILING, SOFTWARE_TILING = Tiling(4, 8, 2, 8), Tiling(2, 4, 2, 4)


class Scan(NamedTuple):
    """A variant of vq_assign_scan, tiled for one width of vector."""

    kernel: Kernel
    constants: Mapping[str, int]
    half_vectors: bool
    columns: int
    row_multiple: int
    padded_dim: int

    @property
    def codes_per_key(self) -> int:
        return self.constants["codes_per_key"]


class Plan(NamedTuple):
    """Each block of rows meets each piece of the codebook in turn."""

    scan: Scan | None
    block_rows: int
    piece_codes: int
    threads_per_row: int
    rows_per_workgroup: int
    rerank_threads: int


@lru_cache(maxsize=1024)
def make_plan(
    info: DeviceInfo, rows: int, code_dim: int, num_codes: int, method: str | None = None, most_rows: int = BLOCK_ROWS
) -> Plan:
    """`method` is DIRECT or a variant of the scan, and defaults to the fastest. `rows` must be positive."""
    is_software = info.kind == "software"
    pair_work = code_dim + PAIR_OVERHEAD
    is_small = rows * num_codes * pair_work <= (SOFTWARE_DIRECT_WORK if is_software else DIRECT_WORK)
    is_direct = method == DIRECT or (method is None and (is_small or num_codes <= DIRECT_CODES))
    scan = None if is_direct else _choose_scan(info, method, code_dim, num_codes)
    padded_dim = scan.padded_dim if scan else code_dim

    # An offer estimates one distance and may resolve two, and a thread first reranks its own row.
    offers = (SOFTWARE_THREAD_STEPS if is_software else THREAD_STEPS) // (code_dim * 9 // 16 + 16)
    offers -= 3 * scan.codes_per_key + 1 if scan else 0
    most_codes = min(
        PIECE_CODES,
        (SOFTWARE_PIECE_VALUES if is_software else PIECE_VALUES) // padded_dim,
        (offers - _round_offers(1, RERANK_THREADS)) * RERANK_THREADS,
    )
    piece_codes = _share_in_tiles(num_codes, most_codes)

    work = max(WORK_PER_CARD_BYTE * info.memory_bytes if info.kind == "discrete" else 0, SMALL_DEVICE_WORK)
    block_bytes = min(BLOCK_BYTES, info.max_buffer_bytes, info.memory_bytes // BLOCKS_IN_MEMORY)
    fitting = min(most_rows, work // (piece_codes * pair_work), block_bytes // (4 * max(padded_dim, 4)))
    block_rows = _share_in_tiles(rows, fitting)

    busy_threads = SOFTWARE_BUSY_THREADS if is_software else BUSY_THREADS
    wanted = piece_codes // scan.columns if scan else min(busy_threads // block_rows, piece_codes // 2)
    threads_per_row = min(power_of_two_below(wanted), RERANK_THREADS)
    while _round_offers(piece_codes, threads_per_row) > offers:
        threads_per_row *= 2
    reduction_groups = RERANK_THREADS // threads_per_row
    rounds = min(
        offers // _round_offers(piece_codes, threads_per_row), ceil_div(block_rows * threads_per_row, busy_threads)
    )
    return Plan(
        scan, block_rows, piece_codes, threads_per_row, min(rounds * reduction_groups, RERANK_THREADS), RERANK_THREADS
    )


def _round_offers(num_codes: int, threads_per_row: int) -> int:
    """The most offers that a thread makes to rerank one row: its share, a tree, and the last."""
    return ceil_div(num_codes, threads_per_row) + threads_per_row.bit_length() + 1


def _share_in_tiles(count: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`. If there are several, they are whole tiles."""
    most -= most % (2 * PANEL) if most >= 2 * PANEL else 0
    return count if count <= most else min(round_up(even_share(count, most), 2 * PANEL), most)


def _choose_scan(info: DeviceInfo, variant: str | None, code_dim: int, num_codes: int) -> Scan | None:
    """The scan of highest priority that the device can run, if there is one."""
    registry = Registry.builtin()
    passes = map(registry.variants, ("vq_assign_centre", "vq_assign_prepare", "vq_assign_scan"))
    if variant is None and any(all(unsupported_reason(kernel, info) for kernel in variants) for variants in passes):
        return None
    kernel = registry.find("vq_assign_scan", variant, target=info)
    codes_per_key = next((size for most, size in CODES_PER_KEY.items() if code_dim <= most), 1)
    tile = _tile_portable if kernel.variant == "portable" else _tile_cooperative
    return tile(kernel, info, code_dim, codes_per_key if num_codes >= GROUPED_CODES_PER_VALUE * code_dim else 1)


def _tile_portable(kernel: Kernel, info: DeviceInfo, code_dim: int, codes_per_key: int) -> Scan:
    constants = {
        "codes_per_key": codes_per_key,
        "slice_dim": PORTABLE_SLICE,
        "sliced": code_dim > PORTABLE_SLICE,
        "threads": 128 if info.kind == "discrete" else 256,
    }
    return Scan(kernel, constants, False, PORTABLE_COLUMNS, PANEL, round_up(code_dim, PORTABLE_SLICE))


def _tile_cooperative(kernel: Kernel, info: DeviceInfo, code_dim: int, codes_per_key: int) -> Scan:
    # The default slice is one matrix deep.
    tile, lanes = int(kernel.defaults["slice_dim"]), required_subgroup_size(kernel, info) or 1
    depth_tiles = ceil_div(code_dim, tile)
    if info.kind == "software":
        tiling = SOFTWARE_TILING
    else:
        tiling = next((each for each in TILINGS if depth_tiles <= each.depth_tiles), SLICED_TILING)
    slice_dim, stage_tiles = tile * min(depth_tiles, tiling.depth_tiles), tiling.stage_tiles
    while True:
        constants = {
            "codes_per_key": min(codes_per_key, stage_tiles),
            "slice_dim": slice_dim,
            "sliced": code_dim > slice_dim,
            "threads": tiling.subgroups * lanes,
            "row_tiles": tiling.row_tiles,
            "stage_tiles": stage_tiles,
            "batch_tiles": stage_tiles if code_dim > slice_dim else 1,
        }
        if stage_tiles == 1 or not unsupported_reason(kernel, info, constants):
            break
        stage_tiles //= 2  # for a device with less shared memory
    row_multiple = max(tiling.subgroups * tiling.row_tiles * tile, PANEL)
    return Scan(kernel, constants, True, tile, row_multiple, round_up(code_dim, slice_dim))
