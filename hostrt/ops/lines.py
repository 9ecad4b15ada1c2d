"""Running the kernels that reduce and scan, on the lines along the middle axis of a tensor of three."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, gcd, round_up
from hostrt.operators.kernels import builtin
from hostrt.ops.mapping import is_aligned
from hostrt.ops.types import BOOL, FLOATS, DType, category, computed_in, format_code, kernel_for
from hostrt.registry import Kernel
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Tensor
from hostrt.symbols import lifted

# These mirror shaders/ops/reduce/.
SUM, PRODUCT, MEAN, MIN, MAX, ARGMIN, ARGMAX = range(7)
_TOTALS = 0
_THREADS, _BATCH = 256, 4
MAX_INDEXED = 2**31 - 1
# About as many threads as keep a large GPU busy.
BUSY_THREADS = 2**17
# The most threads that take neighbouring columns, and the fewest that should read neighbouring elements.
WIDTH, COALESCED = 64, 8
# The batches that a thread should take, and the most that it takes if that saves a pass. Rounding errors grow with it.
STEPS, MOST_REDUCED_STEPS, MOST_SCANNED_STEPS = 4, 16, 256
# The lanes of a chunk add up the totals of the chunks before it themselves, if each has at most so many.
FEW_CARRIES = 16


class Totals(NamedTuple):
    """What a reduction or a scan gathers."""

    what: str
    operation: int
    dtype: DType  # that decides its arithmetic
    takes_truth: bool = False

    @property
    def stored_as(self) -> DType:
        """Between passes."""
        if self.operation in (MIN, MAX):
            return self.dtype
        return DTYPES[computed_in(self.dtype) if self._are_floats else "u64"]

    @property
    def _are_floats(self) -> bool:
        return self.operation < MIN and category(self.dtype) == FLOATS

    def kernel(self, name: str, device: Any) -> Kernel:
        if self._are_floats:
            return kernel_for(self.what, name, self.dtype, device)
        return builtin(name, "integer" if self.operation < MIN else "extreme")

    def constants(self, source: DType | None, result: DType | None) -> dict[str, Any]:
        """None stands for totals. Passes that compute the same get the same constants, and so share a pipeline."""
        between = _TOTALS if self.operation >= ARGMIN else format_code(self.stored_as)
        formats = [between if each is None else format_code(each) for each in (source, result)]
        return {
            "operation": SUM if self.operation == MEAN and result is None else self.operation,
            "source_format": formats[0],
            "result_format": formats[1],
            "takes_truth": (source or self.stored_as) == BOOL or (self.takes_truth and source is not None),
        }


class Sharing(NamedTuple):
    """How threads share the lines, as shaders/ops/reduce/lines.slang explains."""

    slots: int
    chunk: int
    chunks: int
    pitch: int
    lane_bits: int
    width_bits: int
    batch: int


def check_indexed(what: str, count: int) -> None:
    if count > MAX_INDEXED:
        raise ArgumentError(f"{what}: its indices are int32, which cannot number {count:,} elements")


def reduced(totals: Totals, x: Tensor, axes: Collection[int], dtype: DType) -> Tensor:
    """The totals over some axes, with the others in their order. Each pass takes one run of neighbouring axes."""
    count, shape = math.prod(x.shape[axis] for axis in axes), [n for axis, n in enumerate(x.shape) if axis not in axes]
    if not x.size:
        return _reduce_lines(totals, x.reshape(math.prod(shape), 0, 1), x.dtype, dtype, count)[0].view(tuple(shape))
    x = x if is_aligned(x) else x.copy()
    strides, short = x.strides, [axis for axis, size in enumerate(x.shape) if size == 1]
    order = sorted((axis for axis in range(x.ndim) if axis not in short), key=lambda axis: -abs(strides[axis]))
    source: DType | None = x.dtype
    rest, waiting = x.transpose(order + short), {at for at, axis in enumerate(order) if axis in axes}
    while True:
        first, end = _longest_run(rest, waiting)
        before, after, waiting = rest.shape[:first], rest.shape[end:], waiting - {*range(first, end)}
        lines = rest.reshape(math.prod(before), math.prod(rest.shape[first:end]), math.prod(after))
        rest, is_done = _reduce_lines(totals, lines, source, None if waiting else dtype, count)
        if is_done:
            break
        waiting |= {first} if (chunks := rest.shape[1]) > 1 else set()
        rest, source = rest.view((*before, chunks, *[1] * (end - first - 1), *after)), None
    kept = [axis for axis in order if axis not in axes]
    rest = rest.view(tuple(x.shape[axis] for axis in kept))
    return rest.transpose([kept.index(axis) for axis in sorted(kept)]).packed().view(tuple(shape))


def scanned(totals: Totals, x: Tensor, axis: int, dtype: DType) -> Tensor:
    """The running totals along an axis."""
    result: Tensor = x.device.empty(x.shape, dtype)
    if x.size:
        sizes = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        _scan_lines(totals, (x if is_aligned(x) else x.copy()).reshape(sizes), x.dtype, result, dtype)
    return result


def _longest_run(x: Tensor, axes: Collection[int]) -> tuple[int, int]:
    """Of those axes, the neighbours that one stride walks and that have the most elements: the first, and the end."""
    runs, strides = list[tuple[int, int]](), x.strides
    for axis in sorted(axes):
        goes_on = runs and runs[-1][1] == axis and strides[axis - 1] == strides[axis] * x.shape[axis]
        runs.append((runs.pop()[0] if goes_on else axis, axis + 1))
    return max(runs, key=lambda run: math.prod(x.shape[run[0] : run[1]]), default=(0, 0))


def _reduce_lines(
    totals: Totals, x: Tensor, source: DType | None, dtype: DType | None, count: int
) -> tuple[Tensor, bool]:
    """Results in `dtype`, if that is given and one pass is enough, or else the totals of chunks. Also says which."""
    sharing = Sharing(*_shared_out(x.shape, False))
    dtype = dtype if sharing.chunks == 1 else None
    return _reduce_chunks(totals, x, sharing, source, dtype, count), dtype is not None


def _reduce_chunks(
    totals: Totals, x: Tensor, sharing: Sharing, source: DType | None, dtype: DType | None, count: int = 1
) -> Tensor:
    result: Tensor = x.device.empty((x.shape[0], sharing.chunks, x.shape[2]), dtype or totals.stored_as)
    arguments = totals.constants(source, dtype) | _lines(x, sharing)
    totals.kernel("array_reduce", x.device)(result=result, count=count, is_last=dtype is not None, **arguments)
    return result


def _scan_lines(totals: Totals, x: Tensor, source: DType | None, result: Tensor, dtype: DType | None) -> None:
    (outer, length, columns), sharing = x.shape, Sharing(*_shared_out(x.shape, True))
    carries = x.window() if sharing.chunks == 1 else _reduce_chunks(totals, x, sharing, source, None)
    if are_running := sharing.chunks > FEW_CARRIES << sharing.lane_bits:
        of_chunks, carries = carries, x.device.empty(carries.shape, carries.dtype)
        _scan_lines(totals, of_chunks, None, carries, None)
    arguments = totals.constants(source, dtype) | _lines(x, sharing)
    arguments["stores_quads"] = columns == 1 and (outer == 1 or length % 4 == 0)
    totals.kernel("array_scan", x.device)(carries=carries, result=result, are_running=are_running, **arguments)


def _lines(x: Tensor, sharing: Sharing) -> dict[str, Any]:
    """The arguments that both kernels take for their source."""
    (_, length, columns), size = x.shape, x.dtype.itemsize
    outer, along, across = (0 if each == 1 else own % 2**32 for each, own in zip(x.shape, x.strides, strict=True))
    loads_quads = columns == 1 and along == size and gcd(x.start, outer) % min(4 * size, 16) == 0
    members = sharing._asdict() | {"length": length, "columns": columns, "start": x.start}
    members |= {"outer_stride": outer, "stride": along, "column_stride": across}
    return {"source": x.window(), "loads_quads": loads_quads, "batch": members.pop("batch"), "lines": members}


@lifted
def _shared_out(shape: tuple[int, ...], scans: bool) -> tuple[int, ...]:
    """The fields of a Sharing."""
    outer, length, columns = shape
    lines, quads, width = outer * columns, max(length // 4, 1), min(_power_of_two_above(columns), WIDTH)
    share = min(max(lines * quads // BUSY_THREADS, 1), STEPS * _BATCH)  # the quads for each thread
    # A cache joins the loads of a thread's batch, but nothing joins its stores, so a scan spreads short lines wider.
    fewest = min(COALESCED // width, _power_of_two_above(quads if scans else ceil_div(quads, _BATCH)))
    lanes = min(max(_power_of_two_above(ceil_div(quads, share)), fewest), _THREADS // width)
    most_steps = STEPS if lines * lanes < BUSY_THREADS // 2 else MOST_SCANNED_STEPS if scans else MOST_REDUCED_STEPS
    is_whole = quads <= lanes * _BATCH * most_steps
    chunk = length if is_whole else 4 * lanes * round_up(share, _BATCH)
    chunks, width = 1 if is_whole else ceil_div(length, chunk), width if lanes > 1 else 1
    pitch, batch = max(columns, width), _BATCH if quads > lanes else 1
    return outer * chunks * pitch, chunk, chunks, pitch, lanes.bit_length() - 1, width.bit_length() - 1, batch


def _power_of_two_above(count: int) -> int:
    """The smallest that is at least `count`."""
    return 1 << (count - 1).bit_length()
