"""How an assignment is cut up: which screen, in what tiles, and how much of it goes in one dispatch."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.integers import ceil_div, even_share, power_of_two_below, round_up
from hostrt.operators.batches import batch_bytes
from hostrt.operators.kernels import builtin
from hostrt.operators.tuning import Settings, Tunable, tuned
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from hostrt.runtime.tuning.winners import size_class

# The method to assign that has no screen, and so takes a single pass.
DIRECT = "direct"
# Work is counted in rows x codes x values, and a row meets a code at the cost of this many more values.
PAIR_OVERHEAD = 16
# Up to this much, a screen would not repay its three passes.
DIRECT_WORK, SOFTWARE_DIRECT_WORK = 2**26, 2**22
DIRECT_CODES = 8
# The tuner tries DIRECT on up to this many times that work, and the screens with these numbers of parts.
DIRECT_LEEWAY, SPLITS = 16, (1, 2, 4, 8, 16)

# Loop iterations of one thread. lavapipe ends a thread's loops after 65,535.
THREAD_STEPS, SOFTWARE_THREAD_STEPS = 2**19, 60_000
# A section of the codebook. More codes would take more bits from each key, and would not fit a shortlist.
SECTION_CODES, SECTION_VALUES, SOFTWARE_SECTION_VALUES = 2**14, 2**22, 2**21
# A band of rows, which keeps every grid within 65,535 workgroups.
BAND_ROWS = 2**21

RERANK_THREADS, MAX_RERANK_ROWS, MIN_CLUSTER_ROWS = 128, 1024, 4  # of a workgroup
# Few rows need reranking, so a workgroup takes as many as leave a GPU this many workgroups.
BUSY_RERANK_WORKGROUPS = 1024
# From this width on, a subgroup shares each distance.
MIN_SUBGROUP_DIM = 192
# Where a part of a subgroup can do that, it has this many lanes, by the least width. Fewer rows then wait their turn.
CLUSTER, CLUSTER_LANES = "cluster", {512: 16, 192: 8, 112: 4}
BUSY_THREADS, SOFTWARE_BUSY_THREADS = 2**17, 2**10
# A screen with fewer threads than this splits the codes between workgroups, leaving each at least this many.
BUSY_SCREEN_THREADS, MIN_SPLIT_CODES = 2**15, 256
# A bin is quick to rerank if its part has about this many values.
PART_VALUES = 2**19
# The fewest parts of a screen, by the least width. Long rows stay in the cache if workgroups share them.
MIN_PARTS = {640: 4, 192: 2}
# Rows and codes are padded to a multiple of this.
PANEL = 128
# f16 vectors are stored in squares of this many vectors and values.
HALF_PANEL = 16
PORTABLE_SLICE, PORTABLE_COLUMNS = 8, 16
MATRIX_SIDES = {"cooperative_16": 16, "cooperative_8": 8}
# Short vectors cost less to multiply than their scores do to keep, so if there are many they are kept in groups.
CODES_PER_KEY, GROUPED_CODES_PER_VALUE = {8: 8, 32: 4, 64: 2}, 128  # by the most values of a vector
# An array's rows go to the device this much at a time, and a larger codebook goes in sections.
UPLOAD_BYTES = 2**26


class Tiling(NamedTuple):
    """The cooperative screen's work, in matrices."""

    depth_tiles: int  # the most that a subgroup's registers hold of each row
    subgroups: int
    row_tiles: int
    stage_tiles: int
    streamed: bool = False  # whether the codes are interleaved, and then go straight from memory to the registers

    @property
    def most_codes_per_key(self) -> int:
        """A group lies in one stage, or in two that have one matrix each."""
        return max(self.stage_tiles, 2)


# By the width of the vectors; the last takes any, in slices. These are the fastest on an H100.
NVIDIA_TILINGS = (Tiling(2, 4, 4, 8), Tiling(4, 4, 2, 4), Tiling(8, 4, 2, 2), Tiling(16, 8, 2, 2), Tiling(4, 4, 2, 8))
# A tall problem has at least this many rows and codes, and at most this many codes a row. Those come from the cache,
# so short stages do, and it repays the pass that interleaves them. These are the fastest for that on an H200.
MIN_TALL_ROWS, MIN_TALL_CODES, MAX_TALL_CODES_PER_ROW = 4096, 1024, 4
NVIDIA_TALL_TILINGS = (
    Tiling(2, 4, 4, 8),
    Tiling(5, 4, 4, 2),
    Tiling(8, 4, 2, 1),
    Tiling(16, 4, 2, 1),
    Tiling(20, 8, 2, 1),
    Tiling(3, 8, 2, 8, streamed=True),
)
# On RDNA3 a matrix of f16 takes twice the registers. These are the largest that its compiler does not spill.
OTHER_TILINGS = (Tiling(2, 4, 2, 8), Tiling(4, 4, 2, 4), Tiling(2, 4, 2, 4))
# Streaming needs a driver whose threads hold eight values of a matrix each. lavapipe has it only so that it is tested.
SOFTWARE_STREAMING, MIN_STREAMED_DIM = Tiling(3, 4, 2, 2, streamed=True), 257


class Sizes(NamedTuple):
    rows: int
    code_dim: int
    num_codes: int


class Configuration(NamedTuple):
    """DIRECT or a variant of the screen, the tiling of a cooperative one, and the parts it splits the codes into."""

    method: str
    tiling: Tiling | None = None
    splits: int = 1
    rerank: str = "thread"  # the variant of the last pass


class Screen(NamedTuple):
    """A variant of vq_assign_screen, tiled for one width of vector."""

    kernel: Kernel
    constants: Mapping[str, int]
    half_vectors: bool
    columns: int
    row_multiple: int
    padded_dim: int
    splits: int = 1

    def split_codes(self, num_codes: int) -> int:
        """How many codes each part has."""
        return round_up(ceil_div(num_codes, self.splits), PANEL)

    def group_mask(self, num_codes: int) -> int:
        groups = ceil_div(self.split_codes(num_codes), self.columns * self.constants["codes_per_key"])
        return (1 << (groups - 1).bit_length()) - 1

    def key_words(self, rows: int) -> int:
        """What it writes, at most, if it is split."""
        return 2 * self.columns * self.splits * round_up(rows, self.row_multiple)


class Team(NamedTuple):
    """A variant of a kernel that works out distances, and the threads that share each."""

    kernel: Kernel
    lanes: int


class Partition(NamedTuple):
    """Each band of rows meets each section of the codebook in turn."""

    screen: Screen | None
    band_rows: int
    section_codes: int
    rerank: Kernel
    rerank_arguments: Mapping[str, int]


def configurations(info: DeviceInfo, sizes: Sizes) -> Iterator[Configuration]:
    """All that the device can run. Each method's first is its fastest, and the fastest screen follows DIRECT."""
    yield Configuration(DIRECT)
    reranks = list(_reranks(info, sizes.code_dim))
    middle = reranks[(len(reranks) - 1) // 2]
    for (method, tiling), screen in screens_for(info, sizes).items():
        best = _splits(info, sizes, screen)
        for splits, rerank in dict.fromkeys([(best, reranks[0]), (1, middle), (3, reranks[-1])]):
            yield Configuration(method, tiling, splits, rerank)


def choose(info: DeviceInfo, sizes: Sizes, crowded: bool = False) -> Configuration:
    if not is_small(info, sizes) and sizes.num_codes > DIRECT_CODES:
        for (method, tiling), screen in screens_for(info, sizes).items():
            rerank = next(each for each in _reranks(info, sizes.code_dim) if not (crowded and each == CLUSTER))
            return Configuration(method, tiling, _splits(info, sizes, screen), rerank)
    return Configuration(DIRECT)


def fastest(info: DeviceInfo, sizes: Sizes, kind: object) -> Configuration:
    """The tuner's winner, or else the default. `kind` stands for all else that bears on the speed."""
    default = choose(info, sizes)

    def settings(each: Configuration) -> Settings:
        return {"method": each.method, **(each.tiling._asdict() if each.tiling else {}), "splits": each.splits}

    def alternatives() -> Iterator[Configuration]:
        """Only the last pass decides the result, and it stays."""
        if is_small(info, sizes._replace(rows=sizes.rows // DIRECT_LEEWAY)):
            yield default._replace(method=DIRECT, tiling=None, splits=1)
        for splits in dict.fromkeys((default.splits, *SPLITS)):
            if splits == 1 or splits * MIN_SPLIT_CODES <= sizes.num_codes:
                yield from (Configuration(*each, splits, default.rerank) for each in screens_for(info, sizes))

    def tunable() -> Tunable:
        key = kind, size_class(sizes.rows), sizes.code_dim, sizes.num_codes, default.rerank
        return Tunable(key, settings(default), lambda: map(settings, alternatives()))

    return (
        tuned(info, tunable, lambda won: next((each for each in alternatives() if settings(each) == won), None))
        or default
    )


def is_small(info: DeviceInfo, sizes: Sizes) -> bool:
    """Whether there is too little work to repay a screen."""
    work = sizes.rows * sizes.num_codes * (sizes.code_dim + PAIR_OVERHEAD)
    return work <= (SOFTWARE_DIRECT_WORK if info.kind == "software" else DIRECT_WORK)


@lru_cache(maxsize=256)
def teams(name: str, info: DeviceInfo, code_dim: int) -> Mapping[str, Team]:
    """Of a kernel that works out distances, the variants that the device can run, the fastest first."""
    is_shared = code_dim >= MIN_SUBGROUP_DIM and info.kind != "software"
    kernels = (Registry.builtin().find(name, each) for each in ("thread", "subgroup")[:: -1 if is_shared else 1])
    usable = (each for each in kernels if each.variant == "thread" or not unsupported_reason(each, info))
    return {each.variant: Team(each, required_subgroup_size(each, info) or 1) for each in usable}


def screens_for(info: DeviceInfo, sizes: Sizes) -> Mapping[tuple[str, Tiling | None], Screen]:
    """Those that the device can run, by variant and tiling, the fastest first."""
    is_grouped = sizes.num_codes >= GROUPED_CODES_PER_VALUE * sizes.code_dim
    groups = (size for widest, size in CODES_PER_KEY.items() if is_grouped and sizes.code_dim <= widest)
    is_tall = sizes.rows >= MIN_TALL_ROWS and MIN_TALL_CODES <= sizes.num_codes <= MAX_TALL_CODES_PER_ROW * sizes.rows
    return _screens(info, sizes.code_dim, next(groups, 1), is_tall)


def cut_up(info: DeviceInfo, sizes: Sizes, chosen: Configuration | None = None, crowded: bool = False) -> Partition:
    """Bands and sections whose steps each fit a submission, even if every code ties.

    `crowded` expects long shortlists, as k-means has while many centers share a cluster, and gives each more lanes.
    """
    (rows, code_dim, num_codes), is_software = sizes, info.kind == "software"
    chosen = chosen or choose(info, sizes, crowded)
    screen = None if chosen.method == DIRECT else screens_for(info, sizes)[chosen[:2]]._replace(splits=chosen.splits)
    padded_dim = screen.padded_dim if screen else code_dim
    kernel, lanes = _reranks(info, code_dim)[chosen.rerank]
    widening = 2 if crowded and lanes > 1 and not is_software else 1
    team_count = widening * RERANK_THREADS // lanes

    # An offer estimates one distance and may resolve two. A short list has up to seven groups.
    offer_steps = code_dim * 9 // (16 * lanes) + 16 + 8 * (lanes.bit_length() - 1)
    short_offers = 7 * screen.constants["codes_per_key"] + 1 if screen else 0
    offers = (SOFTWARE_THREAD_STEPS if is_software else THREAD_STEPS) // offer_steps - short_offers
    most_codes = min(
        SECTION_CODES,
        (SOFTWARE_SECTION_VALUES if is_software else SECTION_VALUES) // padded_dim,
        (offers - _round_offers(1, team_count)) * team_count,
    )
    section_codes = share(num_codes, most_codes, 2 * PANEL)

    row_bytes = 4 * max(padded_dim, 4, 2 * screen.columns * screen.splits if screen and screen.splits > 1 else 0)
    fitting = submission_work(info) // (section_codes * (code_dim + PAIR_OVERHEAD))
    band_rows = share(rows, min(BAND_ROWS, fitting, batch_bytes(info) // row_bytes), 2 * PANEL)

    busy_teams = (SOFTWARE_BUSY_THREADS if is_software else BUSY_THREADS) // lanes
    wanted = section_codes // screen.columns if screen else min(busy_teams // band_rows, section_codes // 2)
    teams_per_row = min(power_of_two_below(wanted), team_count)
    while _round_offers(section_codes, teams_per_row) > offers:
        teams_per_row *= 2
    round_offers = max(_round_offers(section_codes, teams_per_row), short_offers if lanes > 1 else 0)
    rounds = max(min(offers // round_offers, ceil_div(band_rows * teams_per_row, busy_teams)), 1)
    own_rows = min(rounds * team_count // teams_per_row, RERANK_THREADS)
    if screen and not is_software:
        workgroups = BUSY_RERANK_WORKGROUPS // widening * lanes.bit_length()
        fewest_rows = MIN_CLUSTER_ROWS if chosen.rerank == CLUSTER else own_rows
        own_rows = max(fewest_rows, min(band_rows // workgroups, MAX_RERANK_ROWS))
    arguments = {"rows_per_workgroup": own_rows, "teams_per_row": teams_per_row, "threads": team_count * lanes}
    arguments |= {"lanes": lanes} if chosen.rerank == CLUSTER else {}
    return Partition(screen, band_rows, section_codes, kernel, arguments)


def share(count: int, most: int, tile: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole tiles if there are several and a tile fits."""
    count, most = max(count, 1), max(most, 1)
    if count <= most:
        return count
    return even_share(count, most) if most < tile else round_up(even_share(count, most - most % tile), tile)


@lru_cache(maxsize=256)
def _reranks(info: DeviceInfo, code_dim: int) -> Mapping[str, Team]:
    """The `teams` of an assignment's last pass, which may also be parts of a subgroup."""
    others, kernel = teams("vq_assign_rerank", info, code_dim), Registry.builtin().find("vq_assign_rerank", CLUSTER)
    lanes = _by_width(CLUSTER_LANES, code_dim)
    if not lanes or unsupported_reason(kernel, info):
        return others
    cluster = {CLUSTER: Team(kernel, min(lanes, required_subgroup_size(kernel, info) or 1))}
    return {**others, **cluster} if info.kind == "software" else {**cluster, **others}


def _by_width(table: Mapping[int, int], code_dim: int) -> int:
    return next((number for least, number in table.items() if code_dim >= least), 0)


def _round_offers(num_codes: int, teams_per_row: int) -> int:
    """The most offers that a team makes to rerank one row: its share, a tree, and the last."""
    return ceil_div(num_codes, teams_per_row) + teams_per_row.bit_length() + 1


def _splits(info: DeviceInfo, sizes: Sizes, screen: Screen) -> int:
    if info.kind == "software":
        return 1
    codes = min(sizes.num_codes, SECTION_CODES, SECTION_VALUES // screen.padded_dim)
    filling = BUSY_SCREEN_THREADS // (ceil_div(max(sizes.rows, 1), screen.row_multiple) * screen.constants["threads"])
    shortening = max(codes * sizes.code_dim // PART_VALUES, _by_width(MIN_PARTS, sizes.code_dim))
    return max(min(max(filling, shortening), codes // MIN_SPLIT_CODES), 1)


def _tilings(kernel: Kernel, info: DeviceInfo, code_dim: int, is_tall: bool) -> Iterator[Tiling]:
    """The fastest first, each followed by forms of it for a device with less shared memory."""
    side = MATRIX_SIDES[kernel.variant]
    tables: list[tuple[Tiling, ...]] = [OTHER_TILINGS]
    if info.kind == "software":
        tables = [OTHER_TILINGS[-1:], (SOFTWARE_STREAMING,)]
    elif info.driver.startswith("NVIDIA"):
        tables = [NVIDIA_TALL_TILINGS, NVIDIA_TILINGS][:: 1 if is_tall else -1]
    for *whole, sliced in tables:
        for tiling in [*(each for each in whole if code_dim <= side * each.depth_tiles), sliced]:
            if not tiling.streamed:
                halvings = range((tiling.stage_tiles * side // HALF_PANEL).bit_length())  # a stage has whole panels
                yield from (tiling._replace(stage_tiles=tiling.stage_tiles >> each) for each in halvings)
            elif code_dim >= MIN_STREAMED_DIM:
                yield tiling


@lru_cache(maxsize=256)
def _screens(
    info: DeviceInfo, code_dim: int, codes_per_key: int, is_tall: bool
) -> Mapping[tuple[str, Tiling | None], Screen]:
    if any(unsupported_reason(builtin(name), info) for name in ("vq_assign_centre", "vq_assign_prepare")):
        return {}
    found = {}
    for kernel in Registry.builtin().variants("vq_assign_screen"):
        if unsupported_reason(kernel, info):
            continue
        for tiling in [None] if kernel.variant == "portable" else _tilings(kernel, info, code_dim, is_tall):
            screen = _screen(info, code_dim, codes_per_key, kernel, tiling)
            if not unsupported_reason(kernel, info, {**kernel.defaults, **screen.constants}):
                found[kernel.variant, tiling] = screen
    return found


def _screen(info: DeviceInfo, code_dim: int, codes_per_key: int, kernel: Kernel, tiling: Tiling | None) -> Screen:
    if tiling is None:
        columns, slice_dim, row_multiple = PORTABLE_COLUMNS, PORTABLE_SLICE, PANEL
        constants = {"codes_per_key": codes_per_key, "threads": 128 if info.kind == "discrete" else 256}
        # Each of its two stages holds a slice of a panel of rows and of one of codes, and if they fit, the biases.
        constants["bias_quads"] = PANEL // 4 * (info.max_shared_bytes >= 2 * 4 * PANEL * (2 * slice_dim + 1))
    else:
        columns = MATRIX_SIDES[kernel.variant]
        slice_dim = min(round_up(code_dim, HALF_PANEL), columns * tiling.depth_tiles)
        row_multiple = max(tiling.subgroups * tiling.row_tiles * columns, PANEL)
        constants = {
            "codes_per_key": min(codes_per_key, tiling.most_codes_per_key),
            "threads": tiling.subgroups * (required_subgroup_size(kernel, info) or 1),
            "row_tiles": tiling.row_tiles,
            "stage_tiles": tiling.stage_tiles,
            "batch_tiles": tiling.stage_tiles if code_dim > slice_dim else 1,
        }
    constants |= {"slice_dim": slice_dim, "sliced": code_dim > slice_dim}
    padded_dim = round_up(code_dim, slice_dim)
    if tiling and tiling.streamed:
        padded_dim = round_up(code_dim, HALF_PANEL)
        constants |= {"streamed": 1, "first_depth_tiles": (padded_dim // columns - 1) % tiling.depth_tiles + 1}
    return Screen(kernel, constants, tiling is not None, columns, row_multiple, padded_dim)
