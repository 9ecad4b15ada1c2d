"""How a sweep is tiled. It reads the base once, as it is stored, for a few queries."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import ceil_div, even_share, gcd, power_of_two_below, round_up
from hostrt.registry import Kernel, Registry
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from hostrt.vq.nearest.methods import Sizes

PORTABLE = "portable"
MATRIX_SIDES = {"cooperative_16": 16, "cooperative_8": 8}
# The queries that a workgroup takes together. Rounded ones are padded to whole panels.
PORTABLE_QUERIES, COOPERATIVE_QUERIES, QUERY_PANEL = 4, 64, 16
THREADS, MAX_LANES, TEAM_ROWS = 128, 32, 8
# Long slices are faster, unless a short row would be much padding.
SHORT_SLICE, LONG_SLICE, MIN_PADDED_DIM = 32, 64, 256
MIN_COLUMNS = 8


class Sweep(NamedTuple):
    """A variant of the sweep, and its constants. The portable one has no slices, and the others no teams."""

    variant: str
    group_rows: int
    threads: int
    lanes: int = 1
    team_rows: int = 1
    slice_dim: int = 0

    @property
    def kernel(self) -> Kernel:
        return _variants()[self.variant]

    def dealing(self, rows: int, bins: int) -> dict[str, int]:
        """How it deals a section into at most so many bins, of which there must be a few."""
        tile_rows = self.threads // self.lanes * self.team_rows
        if self.variant == PORTABLE:
            columns = gcd(power_of_two_below(max(bins // ceil_div(rows, tile_rows), MIN_COLUMNS)), tile_rows)
        else:
            columns = self.threads // MATRIX_SIDES[self.variant]
        return {"columns": columns, "split_codes": round_up(ceil_div(rows, bins // columns), tile_rows)}


def is_wide(code_dim: int, itemsize: int) -> bool:
    """Whether a thread loads eight values of the base at once, and not four."""
    return itemsize == 2 and code_dim % 8 == 0


def portable(sizes: Sizes, itemsize: int, most_lanes: int = MAX_LANES) -> Sweep:
    group_rows = 1 if sizes.rows <= 1 else 2 if sizes.rows == 2 else PORTABLE_QUERIES
    loads = ceil_div(sizes.code_dim, 8 if is_wide(sizes.code_dim, itemsize) else 4)
    # Memory is fastest in long runs, but each lane's sum with each query has to be added up.
    lanes = even_share(loads, min(most_lanes, max(MAX_LANES, loads // 2) // group_rows))
    return Sweep(PORTABLE, group_rows, THREADS, lanes, min(lanes, TEAM_ROWS))


def cooperative(info: DeviceInfo, sizes: Sizes) -> Iterator[Sweep]:
    """Those that the device can run, the fastest first."""
    group_rows = QUERY_PANEL if sizes.rows <= QUERY_PANEL else 32 if sizes.rows <= 32 else COOPERATIVE_QUERIES
    is_long = sizes.code_dim >= MIN_PADDED_DIM or round_up(sizes.code_dim, SHORT_SLICE) % LONG_SLICE == 0
    for variant, threads in _subgroup_sizes(info).items():
        yield Sweep(variant, group_rows, threads, slice_dim=LONG_SLICE if is_long else SHORT_SLICE)


@lru_cache(maxsize=1)
def _variants() -> dict[str, Kernel]:
    names = "vq_search_sweep", "vq_search_rounded_sweep"
    return {each.variant: each for name in names for each in Registry.builtin().variants(name)}


@lru_cache(maxsize=64)
def _subgroup_sizes(info: DeviceInfo) -> dict[str, int]:
    kernels = (_variants()[variant] for variant in MATRIX_SIDES)
    return {
        each.variant: required_subgroup_size(each, info) or 1 for each in kernels if not unsupported_reason(each, info)
    }
