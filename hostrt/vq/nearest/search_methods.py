"""How a search is cut up: whether it screens or sweeps, into how many bins, and how much of it goes in one dispatch."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.integers import ceil_div, power_of_two_below, round_up
from hostrt.operators.batches import batch_rows
from hostrt.registry import Kernel
from hostrt.registry.needs import unsupported_reason
from hostrt.vq.nearest import methods, search_sweeps
from hostrt.vq.nearest.methods import DIRECT, PAIR_OVERHEAD, PANEL, Screen, Sizes, share
from hostrt.vq.nearest.neighbours import FAN_IN, LIST_LENGTH, NEIGHBOUR_WORDS, capacity
from hostrt.vq.nearest.search_sweeps import Sweep

# The buckets a thread that finding candidates is compiled for.
THREAD_BUCKETS = (4, 16, 32)
# With this many buckets for each neighbour, few of the k lowest keys hide behind another.
BUCKETS_PER_NEIGHBOUR, CANDIDATE_THREADS = 16, 256

# One workgroup may have to compare a query with a whole section of the base, so a section has at most this much work
# for each query. Between these limits, it leaves room in a submission for a band of this many queries.
MIN_SECTION_WORK, MAX_SECTION_WORK, EFFICIENT_BAND_ROWS = 2**23, 2**27, 1024
SECTION_ROWS = BATCH_ROWS = 2**21

# A screen rounds the whole base. It does not repay that for a small problem, or for a base with this few rows for each
# neighbour.
DIRECT_ROWS_PER_NEIGHBOUR = 16
# Too few queries would leave a GPU idle, so each has several lists, or its screen more parts, of at least these rows.
BUSY_WORKGROUPS, SOFTWARE_BUSY_WORKGROUPS, SCREEN_WAVES = 1024, 4, 2
MIN_LIST_ROWS, MIN_LIST_ROWS_PER_NEIGHBOUR, MIN_PART_ROWS = 1024, 16, 1024
MIN_BINS_PER_NEIGHBOUR, MIN_BIN_ROWS = 4, 32
MAX_CODES_PER_KEY = 8
# Of a workgroup that selects. It takes more subgroups to get through a screen's or a sweep's candidates in time.
THREADS, SUBGROUP_THREADS, SWEPT_THREADS = 128, 256, 512

# The most queries that sweep a large base in f32, and the fewest and the most that do on cooperative matrices.
MAX_PORTABLE_QUERIES, MAX_SOFTWARE_QUERIES, MIN_COOPERATIVE_QUERIES, MAX_COOPERATIVE_QUERIES = 16, 8, 3, 128
# Rounding the queries takes a pass, which this much work repays. In fewer values, f16 parts too few neighbours.
MIN_COOPERATIVE_WORK, MIN_COOPERATIVE_DIM = 2**26, 16
# A sweep's section needs no scratch. Its lists each have about this much of it, in case many rows tie, until
# there are as many as one pass merges, or all the queries have this many.
SWEPT_ROWS, SWEPT_LIST_WORK, SWEPT_LISTS = 2**24, 2**23, 128
# A thread that selects looks after at most so many bins, and all the lists together have about so many.
THREAD_BINS, SWEPT_BINS = 32, 2**16
# Picking bins takes a list through its queue up to this many times as often.
PICKING_STEPS = 4


class Configuration(NamedTuple):
    """DIRECT or a variant of the screen or of the sweep, and how selection follows it."""

    method: str
    tiling: methods.Tiling | None = None
    splits: int = 1  # of a section: the screen's parts, or else each query's lists
    codes_per_key: int = 1
    team: str = "thread"  # the variant of vq_search_select
    threads: int = THREADS
    sweep: Sweep | None = None
    bins: int = SWEPT_BINS  # the most that a sweep has


class Partition(NamedTuple):
    """A batch of queries keeps its lists on the device while it meets each section of the base, a band at a time."""

    screen: Screen | None
    sweep: Sweep | None
    selection: Kernel
    threads: int
    thread_buckets: int  # after a screen
    bins: int  # the most that a sweep has
    lists: int
    batch_rows: int
    band_rows: int
    section_rows: int


def configurations(info: DeviceInfo, sizes: Sizes, k: int) -> Iterator[Configuration]:
    """DIRECT and each screen that the device can run, the fastest first and each in two forms, and then each sweep."""
    team, section = list(_teams(info, sizes.code_dim))[-1], _section_of(info, sizes)
    yield _direct(info, section, k)
    yield Configuration(DIRECT, splits=3, team=team)
    if k > LIST_LENGTH:
        return
    for each in _screening(info, section, k):
        yield each
        yield Configuration(each.method, each.tiling, 3, 2, team, _threads(info, team, capacity(k)))
    few = sizes._replace(rows=search_sweeps.PORTABLE_QUERIES)
    for sweep in (search_sweeps.portable(few, 4, 3), *search_sweeps.cooperative(info, few)):
        yield Configuration(sweep.variant, splits=2, team=team, sweep=sweep, bins=256)


def choose(info: DeviceInfo, sizes: Sizes, k: int, itemsize: int = 4) -> Configuration:
    section = _section_of(info, sizes)
    if k <= LIST_LENGTH and (sweep := _sweep(info, sizes, k, itemsize)):
        team = "subgroup" if "subgroup" in _teams(info, sizes.code_dim) and info.kind != "software" else "thread"
        lists = ceil_div(sizes.num_codes * (sizes.code_dim + PAIR_OVERHEAD), SWEPT_LIST_WORK)
        lists = min(lists, FAN_IN, SWEPT_LISTS // max(sizes.rows, 1))
        threads = _threads(info, team, capacity(k), SWEPT_THREADS)
        return Configuration(sweep.variant, splits=lists, team=team, threads=threads, sweep=sweep)
    is_direct = k > LIST_LENGTH or methods.is_small(info, sizes) or section.num_codes < DIRECT_ROWS_PER_NEIGHBOUR * k
    return (not is_direct and next(_screening(info, section, k), None)) or _direct(info, section, k)


def cut_up(
    info: DeviceInfo,
    sizes: Sizes,
    k: int,
    chosen: Configuration | None = None,
    max_section_rows: int | None = None,
    itemsize: int = 4,
    is_in_place: bool = True,
) -> Partition:
    """Bands and sections whose steps each fit a submission, even if every row ties.

    `itemsize` is that of the rows, and unless `is_in_place` a section of them is uploaded or decoded.
    """
    code_dim = sizes.code_dim
    sizes = Sizes(sizes.rows, code_dim, share(sizes.num_codes, max_section_rows or SWEPT_ROWS, PANEL))
    chosen = chosen or choose(info, sizes, k, itemsize)
    section_rows, lists = _section_rows(info, sizes, chosen.team, chosen.threads), chosen.splits
    screen, bins, band_words = None, 0, 1
    if chosen.sweep:
        list_rows = _list_rows(info, code_dim, chosen.team, chosen.threads)
        list_rows = max(list_rows // PICKING_STEPS, 1) if info.kind == "software" else list_rows
        most = min(SWEPT_ROWS, submission_work(info) // (chosen.sweep.group_rows * (code_dim + PAIR_OVERHEAD)))
        section_rows = share(sizes.num_codes, most if is_in_place else min(most, section_rows), PANEL)
        lists = max(lists, ceil_div(section_rows, list_rows))
        bins = min(max(chosen.bins, MIN_BINS_PER_NEIGHBOUR * k * lists), THREAD_BINS * chosen.threads * lists)
        band_words = 2 * bins
    elif chosen.method != DIRECT:
        screen, lists = _screen(info, Sizes(sizes.rows, code_dim, section_rows), chosen), 1
        band_words = max(screen.padded_dim, 2 * screen.columns * screen.splits)
    elif k > LIST_LENGTH:
        section_rows = share(section_rows, batch_rows(info, NEIGHBOUR_WORDS), PANEL)
        lists = ceil_div(section_rows, LIST_LENGTH)
    batch = share(sizes.rows, _listed_rows(info, code_dim, k, lists), 1)
    most_rows = min(_fitting_rows(info, section_rows, code_dim), batch_rows(info, band_words))
    band_rows = share(batch, most_rows, screen.row_multiple if screen else 1)
    enough = (each for each in THREAD_BUCKETS if each * CANDIDATE_THREADS >= BUCKETS_PER_NEIGHBOUR * k)
    selection = _teams(info, code_dim)[chosen.team].kernel, chosen.threads, next(enough, THREAD_BUCKETS[-1])
    return Partition(screen, chosen.sweep, *selection, bins, lists, batch, band_rows, section_rows)


def cut_up_candidates(info: DeviceInfo, sizes: Sizes, k: int) -> Partition:
    """For queries that each have `num_codes` candidates of their own, which the lists share."""
    (rows, code_dim, count), chosen = sizes, _direct(info, sizes, k)
    list_rows = _list_rows(info, code_dim, chosen.team, chosen.threads)
    lists = max(chosen.splits, ceil_div(count, min(list_rows, LIST_LENGTH) if k > LIST_LENGTH else list_rows))
    band_rows = share(rows, min(_listed_rows(info, code_dim, k, lists), _fitting_rows(info, count, code_dim)), 1)
    selection = _teams(info, code_dim)[chosen.team].kernel
    return Partition(None, None, selection, chosen.threads, 0, 0, lists, band_rows, band_rows, count)


def _listed_rows(info: DeviceInfo, code_dim: int, k: int, lists: int) -> int:
    """How many queries may have their lists on the device at once."""
    entries = max(min(k, LIST_LENGTH) * lists, 2 * k if k > LIST_LENGTH else 0)
    return min(BATCH_ROWS, batch_rows(info, max(NEIGHBOUR_WORDS * entries, code_dim)))


def _sweep(info: DeviceInfo, sizes: Sizes, k: int, itemsize: int) -> Sweep | None:
    """The fastest, unless there is none or another method is faster."""
    queries, code_dim, rows = sizes
    if rows < DIRECT_ROWS_PER_NEIGHBOUR * k:
        return None
    if info.kind == "software":
        is_few = queries <= MAX_SOFTWARE_QUERIES and not methods.is_small(info, sizes)
        return search_sweeps.portable(sizes, itemsize, 1) if is_few else None
    is_small = queries * rows * code_dim < MIN_COOPERATIVE_WORK
    is_many = MIN_COOPERATIVE_QUERIES <= queries <= MAX_COOPERATIVE_QUERIES
    if is_many and not is_small and code_dim >= MIN_COOPERATIVE_DIM:
        for sweep in search_sweeps.cooperative(info, sizes):
            return sweep
    is_few = queries <= (MAX_COOPERATIVE_QUERIES if is_small else MAX_PORTABLE_QUERIES)
    return search_sweeps.portable(sizes, itemsize) if is_few else None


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
def _threads(info: DeviceInfo, team: str, capacity: int, most: int = SUBGROUP_THREADS) -> int:
    if team == "thread" or most <= THREADS:
        return THREADS
    kernel = _teams(info, 1)[team].kernel
    fits = not unsupported_reason(kernel, info, {**kernel.defaults, "threads": most, "capacity": capacity})
    return most if fits else _threads(info, team, capacity, most // 2)


def _fitting_rows(info: DeviceInfo, section_rows: int, code_dim: int) -> int:
    return submission_work(info) // (section_rows * (code_dim + PAIR_OVERHEAD))


def _section_rows(info: DeviceInfo, sizes: Sizes, team: str, threads: int) -> int:
    """Unless it is swept."""
    most = min(_list_rows(info, sizes.code_dim, team, threads), batch_rows(info, round_up(sizes.code_dim, 64)))
    return share(sizes.num_codes, min(most, SECTION_ROWS), PANEL)


def _list_rows(info: DeviceInfo, code_dim: int, team: str, threads: int) -> int:
    """The most that one workgroup may have to compare with a query."""
    work = min(max(submission_work(info) // EFFICIENT_BAND_ROWS, MIN_SECTION_WORK), MAX_SECTION_WORK)
    most = work // (code_dim + PAIR_OVERHEAD)
    if info.kind == "software":
        # Two rounds fill the queue. A team estimates and resolves its share of that, and each thread goes through it
        # twice, and searches it and the list.
        lanes, queue = _teams(info, code_dim)[team].lanes, 2 * threads
        team_steps = code_dim * 3 // (8 * lanes) + 6 + 4 * lanes.bit_length()
        queue_steps = 2 * lanes * team_steps + 2 * queue + 12 * (LIST_LENGTH // threads + 4)
        most = min(most, (methods.SOFTWARE_THREAD_STEPS // queue_steps - 1) * queue)
    return most


def _screen(info: DeviceInfo, section: Sizes, chosen: Configuration) -> Screen:
    screen = methods.screens_for(info, section)[chosen.method, chosen.tiling]
    # A part is within the limits of a section of a codebook.
    values = methods.SOFTWARE_SECTION_VALUES if info.kind == "software" else methods.SECTION_VALUES
    longest = max(min(methods.SECTION_CODES, values // screen.padded_dim) // PANEL, 1) * PANEL
    parts = ceil_div(section.num_codes, min(round_up(ceil_div(section.num_codes, chosen.splits), PANEL), longest))
    codes_per_key = min(chosen.codes_per_key, chosen.tiling.most_codes_per_key if chosen.tiling else MAX_CODES_PER_KEY)
    return screen._replace(splits=parts, constants={**screen.constants, "codes_per_key": codes_per_key})
