"""The kernels that search an index, and how a search is cut up among them."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hostrt import ops
from hostrt.backends.protocol import DeviceInfo, submission_work
from hostrt.errors import DeviceError
from hostrt.integers import ceil_div, even_share, round_up, spans
from hostrt.operators.arguments import Array
from hostrt.operators.batches import batch_bytes
from hostrt.operators.kernels import builtin, call_with
from hostrt.registry import Registry
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Tensor
from hostrt.vq.index.coding import KINDS, Format, Tables
from hostrt.vq.nearest.methods import PAIR_OVERHEAD, SOFTWARE_THREAD_STEPS
from hostrt.vq.nearest.passes import METRICS
from hostrt.vq.nearest.search import search

# As shaders/ml/vq/index has them.
BLOCK_ROWS, TILE_ROWS, SELECT_THREADS, ENTRY_WORDS = 16, 128, 128, 4
# The lengths of list that selection is compiled for.
CAPACITIES = (128, 512)
LONGEST_LIST = CAPACITIES[-1]
# The values of a row that a scan holds at once, and for each variant the pairs that it takes at once.
SLICE_DIMS, GROUP_PAIRS = (128, 96, 64, 32), {"cooperative_16": 64, "cooperative_8": 128, "portable": 32}
# The pairs that a scan may read past the last, and the bytes that a pair takes besides its vector.
SPARE_PAIRS, PAIR_BYTES = 16, 48
# The scan repays its passes from this many queries and this much work on, and on a CPU if lists have several pairs.
SCAN_QUERIES, SCAN_WORK, SOFTWARE_LIST_PAIRS = 4, 2**28, 3
BUSY_WORKGROUPS, SOFTWARE_BUSY_WORKGROUPS = 1024, 4
# A workgroup that selects has at least this many rows, without keys and with them, and at most this much work.
MIN_SHARE_ROWS, MIN_KEYED_SHARE_ROWS, ROWS_PER_NEIGHBOUR, MAX_SHARE_WORK = 256, 2**15, 8, 2**27
# The loop iterations that selection takes for each round of its threads, besides those for distances.
QUEUE_STEPS = 900
MOST_SOFTWARE_PROBES = 2**17
# What vq_index_within writes. The key orders as the exact distances do.
RECORD = np.dtype([("key", "<u8"), ("id", "<i8"), ("distance", "<f4"), ("query", "<i4")])
MOST_RECORDS, MOST_KEYS = 2**21, 2**24


class Part(NamedTuple):
    """A segment on a device. `width` is the most blocks that one query's lists have in it."""

    codes: Tensor
    ids: Tensor
    layout: Tensor
    mask: Tensor | None
    width: int


class Scan(NamedTuple):
    """A variant of vq_index_scan."""

    variant: str
    slice_dim: int


class Method(NamedTuple):
    """Without a scan there are no keys, and selection estimates every probed row."""

    scan: Scan | None
    shares: int  # the workgroups that select for each query
    share_blocks: int  # the most that one takes in a dispatch
    batch_rows: int


@lru_cache(maxsize=256)
def scans(info: DeviceInfo, dim: int) -> list[Scan]:
    """Those that the device can run, the fastest first."""
    found = []
    for kernel in Registry.builtin().variants("vq_index_scan"):
        # The fewest slices, and then the least padding.
        for slice_dim in sorted(SLICE_DIMS, key=lambda each: (ceil_div(dim, each), each)):
            if not unsupported_reason(kernel, info, {**kernel.defaults, "slice_dim": slice_dim}):
                found.append(Scan(kernel.variant, slice_dim))
                break
    return found[::-1] if info.kind == "software" else found  # whose matrices are no faster, and slow to compile


def choose_scan(info: DeviceInfo, format: Format, queries: int, probes: int, probed_rows: int) -> Scan | None:
    """`probed_rows` is what a query has on average."""
    if info.kind == "software":
        repays = queries * probes >= SOFTWARE_LIST_PAIRS * format.lists and queries * probed_rows >= 2**15
    else:
        repays = queries * probed_rows * (format.dim + PAIR_OVERHEAD) >= SCAN_WORK
    return scans(info, format.dim)[0] if repays and queries >= SCAN_QUERIES else None


def cut_up(
    info: DeviceInfo, format: Format, scan: Scan | None, queries: int, probes: int, probed_rows: int, width: int, k: int
) -> Method:
    """Each dispatch fits a submission and a driver's limit on loops, even if every row ties."""
    is_software, row_work = info.kind == "software", format.dim + PAIR_OVERHEAD
    most_rows = MAX_SHARE_WORK // (row_work * _loads(format))
    if is_software:
        most_rows = SOFTWARE_THREAD_STEPS // (QUEUE_STEPS + format.dim * _loads(format)) * SELECT_THREADS
        if probes > MOST_SOFTWARE_PROBES:
            raise DeviceError(
                f"Index: more than {MOST_SOFTWARE_PROBES:,} probes would pass the limit on loops of {info.name}, "
                f"a software driver, and this needs {probes:,}; use fewer lists, or a GPU"
            )
        if not most_rows:
            raise DeviceError(
                f"Index: decoding {format.parts} stages of {format.dim} values would pass the limit on loops of "
                f"{info.name}, a software driver; use fewer stages, or a GPU"
            )
    least_rows = max(MIN_KEYED_SHARE_ROWS if scan else MIN_SHARE_ROWS, ROWS_PER_NEIGHBOUR * k)
    likely_rows = max(probed_rows, width * BLOCK_ROWS // 4)  # a query is likelier to probe a list that has more rows
    busy = min((SOFTWARE_BUSY_WORKGROUPS if is_software else BUSY_WORKGROUPS) // queries, likely_rows // least_rows)
    # For more than a list holds, the lists together hold twice as many.
    shares = max(busy, ceil_div(2 * k, LONGEST_LIST) * (k > LONGEST_LIST), 1)
    pair_bytes = PAIR_BYTES + (2 * round_up(format.dim, scan.slice_dim) if scan else 0)
    query_bytes = max(4 * width, probes * pair_bytes, 4 * ENTRY_WORDS * shares * min(k, LONGEST_LIST), 4 * format.dim)
    fitting = min(batch_bytes(info) // query_bytes, submission_work(info) // (max(width, 1) * BLOCK_ROWS * row_work))
    return Method(scan, shares, max(most_rows // BLOCK_ROWS, 1), even_share(queries, max(fitting, 1)))


class Batch:
    """Some queries with the lists that they probe, ready to meet each part."""

    def __init__(self, queries: Tensor, tables: Tables, format: Format, probes: int, scan: Scan | None, scale: float):
        device, rows = queries.device, queries.shape[0]
        if probes < format.lists:
            self.probed = search(queries, tables.centers, probes, metric=METRICS[format.metric])[1]
        else:
            self.probed = (device.arange(rows * probes) % probes).reshape(rows, probes)
        self._scan, self._format = scan, format
        self._known: dict[str, Any] = format._asdict() | {
            "queries": queries if tables.rotation is None else queries @ tables.rotation,
            "model": tables.model,
            "probed": self.probed,
            "rows": rows,
            "probes": probes,
            "scale": scale,
            "aligned": format.dim % 4 == 0,
        }
        if scan:
            sizes = {"padded_dim": round_up(format.dim, scan.slice_dim), "padded_pairs": rows * probes + SPARE_PAIRS}
            counts, ranks = self._run("vq_index_count_pairs")
            self._known |= sizes | {"pair_starts": counts.cumsum(dtype="int32")}
            slots, rounded_pairs, pair_facts = self._run("vq_index_round_pairs", ranks=ranks)
            self._known |= {"slots": slots, "rounded_pairs": rounded_pairs, "pair_facts": pair_facts}
        else:
            self._known |= {"slots": self.probed, "pair_facts": device.empty(1, np.uint32)}

    def nearest(self, parts: Iterable[Part], method: Method, k: int) -> Tensor:
        """Entries [shares, queries, k, 4]: each query's lists of its nearest rows."""
        device, resuming, capacity = self.probed.device, False, CAPACITIES[k > CAPACITIES[0]]
        entries: Tensor = device.empty((method.shares, self.probed.shape[0], k, ENTRY_WORDS), np.uint32)
        for part in parts:
            own = self._met(part) | {"entries": entries, "has_keys": int(self._scan is not None), "capacity": capacity}
            for span in spans(part.width, method.shares * method.share_blocks):
                blocks = {"first_block": span.start, "blocks": span.stop - span.start}
                self._run("vq_index_select", resuming=int(resuming), **blocks, **own)
                resuming = True
        return entries if resuming else device.clear(entries, 2**32 - 1)

    def within(self, parts: Iterable[Part], radii: Array) -> Iterator[Array]:
        """The RECORD of each row within a query's radius, in no order. It needs a scan, and waits for the device."""
        device, rows = self.probed.device, len(radii)
        queries = ops.concatenate([self._known["queries"].reshape(-1), device.tensor(radii)])
        for part in parts:
            room = min(MOST_RECORDS, batch_bytes(device.info) // RECORD.itemsize, rows * part.width * BLOCK_ROWS)
            found = device.empty((max(room, BLOCK_ROWS) + 1, RECORD.itemsize // 4), np.uint32)
            own, waiting = self._met(part), list(spans(rows * part.width, MOST_KEYS))
            while waiting:
                first, end = (span := waiting.pop()).start, span.stop
                found[0, 0] = 0
                self._run("vq_index_within", queries=queries, found=found, first_key=first, count=end - first, **own)
                if (count := int(found[0, 0])) >= len(found):
                    step = max((end - first) * len(found) // (2 * count), 1)
                    waiting += (slice(first + each.start, first + each.stop) for each in spans(end - first, step))
                elif count:
                    yield found[1 : count + 1].numpy().view(RECORD)[:, 0]

    def _met(self, part: Part) -> dict[str, Any]:
        """Finds the spans and the keys in a part, and gives the arguments with which a kernel goes on from there."""
        scan, rows = self._scan, self.probed.shape[0]
        own = {"codes": part.codes, "mask": part.layout if part.mask is None else part.mask, "width": part.width}
        own |= {"is_masked": int(part.mask is not None), "keys": part.layout}
        found = self._run("vq_index_spans", layout=part.layout, width=part.width, is_grouped=int(scan is not None))
        if scan:
            device, tiles = self.probed.device, (part.layout.shape[0] - self._format.lists - 1) // 2
            own["keys"] = device.empty(rows * part.width, np.uint32)
            groups, splits = ceil_div(rows, GROUP_PAIRS[scan.variant]), 1
            if device.info.kind == "software":
                steps = self._known["padded_dim"] * _loads(self._format) + 2 * TILE_ROWS
                splits = ceil_div(groups, max(SOFTWARE_THREAD_STEPS // (2 * steps), 1))
            else:
                splits = max(min(4 * BUSY_WORKGROUPS // tiles, groups), 1)
            kernel = Registry.builtin().find("vq_index_scan", scan.variant)
            call_with(
                kernel, self._known, layout=part.layout, tiles=tiles, splits=splits, slice_dim=scan.slice_dim, **own
            )
        return own | {"spans": found, "ids": part.ids}

    def _run(self, name: str, **own: Any) -> Any:
        return call_with(builtin(name), self._known, **own)


def nearest(
    queries: Tensor,
    tables: Tables,
    parts: Iterable[Part] | Callable[[Tensor], Iterable[Part]],
    format: Format,
    method: Method,
    probes: int,
    k: int,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """The distances and the ids. `parts` may be a function of the lists that a batch probes."""
    device, rows = queries.device, queries.shape[0]
    distances, ids = device.empty((rows, k)), device.empty((rows, k), np.int64)
    for span in spans(rows, method.batch_rows):
        batch = Batch(
            queries if rows == method.batch_rows else queries[span], tables, format, probes, method.scan, scale
        )
        entries = batch.nearest(parts(batch.probed) if callable(parts) else parts, method, k)
        finish(entries, format.metric, span.start, distances, ids)
    return distances, ids


def finish(entries: Tensor, metric: int, first_row: int, distances: Tensor, ids: Tensor) -> None:
    own = {"first_row": first_row, "metric": metric, "capacity": CAPACITIES[entries.shape[2] > CAPACITIES[0]]}
    builtin("vq_index_finish")(entries=entries, distances=distances, ids=ids, **own)


def _loads(format: Format) -> int:
    """The codes that make up each value of a row."""
    return format.parts if KINDS[format.kind] == "residual" else 1
