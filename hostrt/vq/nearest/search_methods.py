"""How a search is cut up: whether it scans, into how many cells, and how much of it goes in one dispatch."""

from collections.abc import Iterator
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.integers import ceil_div, even_share, power_of_two_below, round_up
from hostrt.ops.batches import batch_bytes
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from hostrt.vq.nearest import methods
from hostrt.vq.nearest.methods import DIRECT, PAIR_OVERHEAD, PANEL, Scan, Sizes

MAX_K = 1024
NEIGHBOUR_WORDS = 3
# The lengths of list that selection is compiled for, and the buckets a thread that finding candidates is.
CAPACITIES, THREAD_BUCKETS = (128, MAX_K), (4, 16, 32)
# With this many buckets for each neighbour, few of the k lowest keys hide behind another.
BUCKETS_PER_NEIGHBOUR, CANDIDATE_THREADS = 16, 256

# One workgroup may have to compare a query with a whole piece of the base, so a piece has at most this much work for
# each query. Between these limits, it leaves room in a submission for a block of this many queries.
MIN_PIECE_WORK, MAX_PIECE_WORK, EFFICIENT_BLOCK_ROWS = 2**23, 2**27, 1024
PIECE_ROWS = BATCH_ROWS = 2**21

# A scan rounds the whole base, and pads the queries to a tile. It does not repay that for a small problem, for this
# few queries with a short list, or for a base with this few rows for each neighbour.
DIRECT_QUERIES, SOFTWARE_DIRECT_QUERIES, DIRECT_K = 3, 8, 64
DIRECT_ROWS_PER_NEIGHBOUR = 16
# Too few queries would leave a GPU idle, so each has several lists, or its scan more parts, of at least these rows.
BUSY_WORKGROUPS, SOFTWARE_BUSY_WORKGROUPS, SCAN_WAVES = 1024, 4, 2
MIN_LIST_ROWS, MIN_LIST_ROWS_PER_NEIGHBOUR, MIN_PART_ROWS = 1024, 16, 1024
MIN_CELLS_PER_NEIGHBOUR, MIN_CELL_ROWS = 4, 32
MAX_CODES_PER_KEY = 8
# Of a workgroup that selects. It takes more subgroups to get through a scan's candidates in time.
THREADS, SUBGROUP_THREADS = 128, 256


class Configuration(NamedTuple):
    """DIRECT or a variant of the scan, and how selection follows it."""

    method: str
    tiling: methods.Tiling | None = None
    splits: int = 1  # of a piece: the scan's parts, or else each query's lists
    codes_per_key: int = 1
    team: str = "thread"  # the variant of vq_search_select
    threads: int = THREADS


class Blocks(NamedTuple):
    """A batch of queries keeps its lists on the device while it meets each piece of the base, a block at a time."""

    scan: Scan | None
    selection: Kernel
    threads: int
    lists: int
    batch_rows: int
    block_rows: int
    piece_rows: int


def configurations(info: DeviceInfo, sizes: Sizes, k: int) -> Iterator[Configuration]:
    """DIRECT, then each scan that the device can run, the fastest first. Each is followed by other forms of it."""
    teams, (rows, code_dim, _) = methods.team_variants("vq_search_select", info, sizes.code_dim), sizes
    busy = SOFTWARE_BUSY_WORKGROUPS if info.kind == "software" else BUSY_WORKGROUPS
    piece = _piece_rows(info, sizes, Configuration(DIRECT, team=teams[0]))
    piece_sizes, block_rows = Sizes(rows, code_dim, piece), max(min(rows, _fitting_rows(info, piece, code_dim)), 1)
    lists = min(busy // block_rows, piece // max(MIN_LIST_ROWS, MIN_LIST_ROWS_PER_NEIGHBOUR * k))
    yield Configuration(DIRECT, splits=max(lists, 1), team=teams[0])
    yield Configuration(DIRECT, splits=3, team=teams[-1])

    # A cell with two of the keys is estimated whole. On an H100, this many cells balance that against their keys.
    cells = min(round(((k + 4) ** 2 * piece * code_dim) ** (1 / 3)), piece // MIN_CELL_ROWS)
    cells = max(cells, MIN_CELLS_PER_NEIGHBOUR * k)
    # A larger group has fewer keys to keep, and more rows to estimate for each key inside the bound.
    codes_per_key = min(power_of_two_below(int((piece / (4 * k * code_dim)) ** 0.5)), MAX_CODES_PER_KEY)
    scans = dict.fromkeys((each.method, each.tiling) for each in methods.configurations(info, piece_sizes))
    for method, tiling in (each for each in scans if each[0] != DIRECT):
        scan = methods.scan_for(info, piece_sizes, methods.Configuration(method, tiling))
        filling = min(SCAN_WAVES * busy // ceil_div(block_rows, scan.row_multiple), piece // MIN_PART_ROWS)
        parts = max(ceil_div(cells, scan.columns), filling)
        yield Configuration(method, tiling, parts, codes_per_key, teams[0], _threads(info, teams[0], k))
        yield Configuration(method, tiling, 3, 2, teams[-1], _threads(info, teams[-1], k))


def choose(info: DeviceInfo, sizes: Sizes, k: int) -> Configuration:
    is_few = sizes.rows <= (SOFTWARE_DIRECT_QUERIES if info.kind == "software" else DIRECT_QUERIES) and k <= DIRECT_K
    found = configurations(info, sizes, k)
    direct = next(found)
    if methods.is_small(info, sizes) or is_few or _piece_rows(info, sizes, direct) < DIRECT_ROWS_PER_NEIGHBOUR * k:
        return direct
    return next((each for each in found if each.method != DIRECT), direct)


def cut_up(
    info: DeviceInfo, sizes: Sizes, k: int, chosen: Configuration | None = None, max_piece_rows: int = PIECE_ROWS
) -> Blocks:
    """Blocks whose steps each fit a submission, even if every row ties."""
    sizes = sizes._replace(num_codes=_share(sizes.num_codes, max_piece_rows, PANEL))
    chosen = chosen or choose(info, sizes, k)
    piece_rows, code_dim = _piece_rows(info, sizes, chosen), sizes.code_dim
    scan = None if chosen.method == DIRECT else _scan(info, sizes._replace(num_codes=piece_rows), chosen)
    lists = 1 if scan else chosen.splits
    batch_rows = min(BATCH_ROWS, batch_bytes(info) // (4 * max(NEIGHBOUR_WORDS * k * lists, code_dim)))
    most_rows = _fitting_rows(info, piece_rows, code_dim)
    if scan:
        most_rows = min(most_rows, batch_bytes(info) // (4 * max(scan.padded_dim, 2 * scan.columns * scan.splits)))
    batch_rows = _share(sizes.rows, batch_rows, 1)
    block_rows = _share(batch_rows, most_rows, scan.row_multiple if scan else 1)
    return Blocks(scan, _selection(chosen.team), chosen.threads, lists, batch_rows, block_rows, piece_rows)


def capacity(k: int) -> int:
    return next(each for each in CAPACITIES if each >= k)


def thread_buckets(k: int) -> int:
    enough = (each for each in THREAD_BUCKETS if each * CANDIDATE_THREADS >= BUCKETS_PER_NEIGHBOUR * k)
    return next(enough, THREAD_BUCKETS[-1])


def _selection(team: str) -> Kernel:
    return Registry.builtin().find("vq_search_select", team)


def _threads(info: DeviceInfo, team: str, k: int) -> int:
    kernel = _selection(team)
    constants = {**kernel.defaults, "threads": SUBGROUP_THREADS, "capacity": capacity(k)}
    return THREADS if team == "thread" or unsupported_reason(kernel, info, constants) else SUBGROUP_THREADS


def _fitting_rows(info: DeviceInfo, piece_rows: int, code_dim: int) -> int:
    return submission_work(info) // (piece_rows * (code_dim + PAIR_OVERHEAD))


def _piece_rows(info: DeviceInfo, sizes: Sizes, chosen: Configuration) -> int:
    work = min(max(submission_work(info) // EFFICIENT_BLOCK_ROWS, MIN_PIECE_WORK), MAX_PIECE_WORK)
    most = min(
        PIECE_ROWS,
        work // (sizes.code_dim + PAIR_OVERHEAD),
        batch_bytes(info) // (4 * round_up(sizes.code_dim, 64)),
    )
    if info.kind == "software":
        # Two rounds fill the queue. A team estimates and resolves its share of that, and each thread goes through it
        # twice, and searches it and the list.
        lanes, queue = required_subgroup_size(_selection(chosen.team), info) or 1, 2 * chosen.threads
        team_steps = sizes.code_dim * 3 // (8 * lanes) + 6 + 4 * lanes.bit_length()
        queue_steps = 2 * lanes * team_steps + 2 * queue + 12 * (MAX_K // chosen.threads + 4)
        most = min(most, (methods.SOFTWARE_THREAD_STEPS // queue_steps - 1) * queue)
    return _share(sizes.num_codes, most, PANEL)


def _scan(info: DeviceInfo, piece: Sizes, chosen: Configuration) -> Scan:
    scan = methods.scan_for(info, piece, methods.Configuration(chosen.method, chosen.tiling))
    # A part is within the limits of a piece of a codebook.
    values = methods.SOFTWARE_PIECE_VALUES if info.kind == "software" else methods.PIECE_VALUES
    longest = max(min(methods.PIECE_CODES, values // scan.padded_dim) // PANEL, 1) * PANEL
    parts = ceil_div(piece.num_codes, min(round_up(ceil_div(piece.num_codes, chosen.splits), PANEL), longest))
    codes_per_key = min(chosen.codes_per_key, scan.constants.get("stage_tiles", MAX_CODES_PER_KEY))
    return scan._replace(splits=parts, constants={**scan.constants, "codes_per_key": codes_per_key})


def _share(count: int, most: int, tile: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole tiles if there are several and a tile fits."""
    count, most = max(count, 1), max(most, 1)
    if count <= most:
        return count
    return even_share(count, most) if most < tile else round_up(even_share(count, most - most % tile), tile)
