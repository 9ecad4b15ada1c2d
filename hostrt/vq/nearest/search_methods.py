"""How a search is cut up: whether it screens, into how many bins, and how much of it goes in one dispatch."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.integers import ceil_div, power_of_two_below, round_up
from hostrt.operators.batches import batch_bytes
from hostrt.registry import Kernel
from hostrt.registry.needs import unsupported_reason
from hostrt.vq.nearest import methods
from hostrt.vq.nearest.methods import DIRECT, PAIR_OVERHEAD, PANEL, Screen, Sizes, share

MAX_K = 1024
NEIGHBOUR_WORDS = 3
# The lengths of list that selection is compiled for, and the buckets a thread that finding candidates is.
CAPACITIES, THREAD_BUCKETS = (128, MAX_K), (4, 16, 32)
# With this many buckets for each neighbour, few of the k lowest keys hide behind another.
BUCKETS_PER_NEIGHBOUR, CANDIDATE_THREADS = 16, 256

# One workgroup may have to compare a query with a whole section of the base, so a section has at most this much work
# for each query. Between these limits, it leaves room in a submission for a band of this many queries.
MIN_SECTION_WORK, MAX_SECTION_WORK, EFFICIENT_BAND_ROWS = 2**23, 2**27, 1024
SECTION_ROWS = BATCH_ROWS = 2**21

# A screen rounds the whole base, and pads the queries to a tile. It does not repay that for a small problem, for this
# few queries with a short list, or for a base with this few rows for each neighbour.
DIRECT_QUERIES, SOFTWARE_DIRECT_QUERIES, DIRECT_K = 3, 8, 64
DIRECT_ROWS_PER_NEIGHBOUR = 16
# Too few queries would leave a GPU idle, so each has several lists, or its screen more parts, of at least these rows.
BUSY_WORKGROUPS, SOFTWARE_BUSY_WORKGROUPS, SCREEN_WAVES = 1024, 4, 2
MIN_LIST_ROWS, MIN_LIST_ROWS_PER_NEIGHBOUR, MIN_PART_ROWS = 1024, 16, 1024
MIN_BINS_PER_NEIGHBOUR, MIN_BIN_ROWS = 4, 32
MAX_CODES_PER_KEY = 8
# Of a workgroup that selects. It takes more subgroups to get through a screen's candidates in time.
THREADS, SUBGROUP_THREADS = 128, 256


class Configuration(NamedTuple):
    """DIRECT or a variant of the screen, and how selection follows it."""

    method: str
    tiling: methods.Tiling | None = None
    splits: int = 1  # of a section: the screen's parts, or else each query's lists
    codes_per_key: int = 1
    team: str = "thread"  # the variant of vq_search_select
    threads: int = THREADS


class Partition(NamedTuple):
    """A batch of queries keeps its lists on the device while it meets each section of the base, a band at a time."""

    screen: Screen | None
    selection: Kernel
    threads: int
    capacity: int
    thread_buckets: int
    lists: int
    batch_rows: int
    band_rows: int
    section_rows: int


def configurations(info: DeviceInfo, sizes: Sizes, k: int) -> Iterator[Configuration]:
    """DIRECT, then each screen that the device can run, the fastest first. Each is followed by another form of it."""
    team, section = list(_teams(info, sizes.code_dim))[-1], _section_of(info, sizes)
    yield _direct(info, section, k)
    yield Configuration(DIRECT, splits=3, team=team)
    for each in _screening(info, section, k):
        yield each
        yield Configuration(each.method, each.tiling, 3, 2, team, _threads(info, team, capacity(k)))


def choose(info: DeviceInfo, sizes: Sizes, k: int) -> Configuration:
    is_few = sizes.rows <= (SOFTWARE_DIRECT_QUERIES if info.kind == "software" else DIRECT_QUERIES) and k <= DIRECT_K
    section = _section_of(info, sizes)
    is_direct = methods.is_small(info, sizes) or is_few or section.num_codes < DIRECT_ROWS_PER_NEIGHBOUR * k
    return (not is_direct and next(_screening(info, section, k), None)) or _direct(info, section, k)


def cut_up(
    info: DeviceInfo, sizes: Sizes, k: int, chosen: Configuration | None = None, max_section_rows: int | None = None
) -> Partition:
    """Bands and sections whose steps each fit a submission, even if every row ties."""
    sizes = Sizes(sizes.rows, sizes.code_dim, share(sizes.num_codes, max_section_rows or SECTION_ROWS, PANEL))
    chosen = chosen or choose(info, sizes, k)
    section_rows, code_dim = _section_rows(info, sizes, chosen.team, chosen.threads), sizes.code_dim
    screen = None if chosen.method == DIRECT else _screen(info, Sizes(sizes.rows, code_dim, section_rows), chosen)
    lists = 1 if screen else chosen.splits
    batch_rows = min(BATCH_ROWS, batch_bytes(info) // (4 * max(NEIGHBOUR_WORDS * k * lists, code_dim)))
    most_rows = _fitting_rows(info, section_rows, code_dim)
    if screen:
        most_rows = min(
            most_rows, batch_bytes(info) // (4 * max(screen.padded_dim, 2 * screen.columns * screen.splits))
        )
    batch_rows = share(sizes.rows, batch_rows, 1)
    band_rows = share(batch_rows, most_rows, screen.row_multiple if screen else 1)
    selection = _teams(info, code_dim)[chosen.team].kernel
    enough = (each for each in THREAD_BUCKETS if each * CANDIDATE_THREADS >= BUCKETS_PER_NEIGHBOUR * k)
    limits = capacity(k), next(enough, THREAD_BUCKETS[-1])
    return Partition(screen, selection, chosen.threads, *limits, lists, batch_rows, band_rows, section_rows)


def capacity(k: int) -> int:
    return CAPACITIES[k > CAPACITIES[0]]


def _teams(info: DeviceInfo, code_dim: int) -> Mapping[str, methods.Team]:
    return methods.teams("vq_search_select", info, code_dim)


def _section_of(info: DeviceInfo, sizes: Sizes) -> Sizes:
    """The queries of one band, and the rows of one section."""
    section = _section_rows(info, sizes, next(iter(_teams(info, sizes.code_dim))), THREADS)
    return Sizes(max(min(sizes.rows, _fitting_rows(info, section, sizes.code_dim)), 1), sizes.code_dim, section)


def _busy_workgroups(info: DeviceInfo) -> int:
    return SOFTWARE_BUSY_WORKGROUPS if info.kind == "software" else BUSY_WORKGROUPS


def _direct(info: DeviceInfo, section: Sizes, k: int) -> Configuration:
    list_rows = max(MIN_LIST_ROWS, MIN_LIST_ROWS_PER_NEIGHBOUR * k)
    lists = max(min(_busy_workgroups(info) // section.rows, section.num_codes // list_rows), 1)
    return Configuration(DIRECT, splits=lists, team=next(iter(_teams(info, section.code_dim))))


def _screening(info: DeviceInfo, section: Sizes, k: int) -> Iterator[Configuration]:
    (queries, code_dim, rows), team = section, next(iter(_teams(info, section.code_dim)))
    # A bin with two of the keys is estimated whole. On an H100, this many bins balance that against their keys.
    bins = min(round(((k + 4) ** 2 * rows * code_dim) ** (1 / 3)), rows // MIN_BIN_ROWS)
    bins = max(bins, MIN_BINS_PER_NEIGHBOUR * k)
    # A larger group has fewer keys to keep, and more rows to estimate for each key inside the bound.
    codes_per_key = min(power_of_two_below(int((rows / (4 * k * code_dim)) ** 0.5)), MAX_CODES_PER_KEY)
    for (method, tiling), screen in methods.screens_for(info, section).items():
        filling = SCREEN_WAVES * _busy_workgroups(info) // ceil_div(queries, screen.row_multiple)
        parts = max(ceil_div(bins, screen.columns), min(filling, rows // MIN_PART_ROWS))
        yield Configuration(method, tiling, parts, codes_per_key, team, _threads(info, team, capacity(k)))


@lru_cache(maxsize=64)
def _threads(info: DeviceInfo, team: str, capacity: int) -> int:
    kernel = _teams(info, 1)[team].kernel
    constants = {**kernel.defaults, "threads": SUBGROUP_THREADS, "capacity": capacity}
    return THREADS if team == "thread" or unsupported_reason(kernel, info, constants) else SUBGROUP_THREADS


def _fitting_rows(info: DeviceInfo, section_rows: int, code_dim: int) -> int:
    return submission_work(info) // (section_rows * (code_dim + PAIR_OVERHEAD))


def _section_rows(info: DeviceInfo, sizes: Sizes, team: str, threads: int) -> int:
    work = min(max(submission_work(info) // EFFICIENT_BAND_ROWS, MIN_SECTION_WORK), MAX_SECTION_WORK)
    most = min(
        SECTION_ROWS,
        work // (sizes.code_dim + PAIR_OVERHEAD),
        batch_bytes(info) // (4 * round_up(sizes.code_dim, 64)),
    )
    if info.kind == "software":
        # Two rounds fill the queue. A team estimates and resolves its share of that, and each thread goes through it
        # twice, and searches it and the list.
        lanes, queue = _teams(info, sizes.code_dim)[team].lanes, 2 * threads
        team_steps = sizes.code_dim * 3 // (8 * lanes) + 6 + 4 * lanes.bit_length()
        queue_steps = 2 * lanes * team_steps + 2 * queue + 12 * (MAX_K // threads + 4)
        most = min(most, (methods.SOFTWARE_THREAD_STEPS // queue_steps - 1) * queue)
    return share(sizes.num_codes, most, PANEL)


def _screen(info: DeviceInfo, section: Sizes, chosen: Configuration) -> Screen:
    screen = methods.screens_for(info, section)[chosen.method, chosen.tiling]
    # A part is within the limits of a section of a codebook.
    values = methods.SOFTWARE_SECTION_VALUES if info.kind == "software" else methods.SECTION_VALUES
    longest = max(min(methods.SECTION_CODES, values // screen.padded_dim) // PANEL, 1) * PANEL
    parts = ceil_div(section.num_codes, min(round_up(ceil_div(section.num_codes, chosen.splits), PANEL), longest))
    codes_per_key = min(chosen.codes_per_key, screen.constants.get("stage_tiles", MAX_CODES_PER_KEY))
    return screen._replace(splits=parts, constants={**screen.constants, "codes_per_key": codes_per_key})
