"""Bringing rows into float32 without losing what tells them apart, and telling when that fails."""

from functools import reduce
from operator import sub
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import LARGEST_FLOAT, Array, Operand
from hostrt.operators.transfers import as_float32
from hostrt.runtime import Device, Tensor
from hostrt.vq.matrices import blocks_of

# A column is centred if it lies this many times farther from zero than it is wide.
FAR = 2**8
# Rows are scaled unless their magnitude is between these, where sums of their squares are safe in float32.
SMALLEST, LARGEST = 2.0**-30, 2.0**40
# Below this, float32 has too few digits left for the smaller values of an array.
SMALLEST_MAGNITUDE = 2.0**-100
SAMPLE_ROWS = 512
# Rounding may add this share to the squared distances from rows to their codes.
TOLERANCE = 1e-3
# What float32 arithmetic may leave on a mean, and float64 on any value, as a share of it.
MEAN_ROUNDING, FLOAT64_ROUNDING = 2.0**-21, 2.0**-52
# How far rounding may move a code that a Tensor is compared with, or decoded to, as a share of the way to the next.
CODE_ROUNDING, RESULT_ROUNDING = 1e-4, 1e-2


class Frame(NamedTuple):
    """The coordinates that a device sees rows in: (row - offset) / 2**exponent."""

    offset: Array | None = None  # float64, and zero for most columns
    exponent: int = 0
    each_row: bool = False  # whether each row has an exponent of its own instead, as only its direction counts

    @classmethod
    def of(cls, sample: Array) -> "Frame":
        """One that suits most of these rows. It goes by medians, which outliers do not move."""
        if not len(sample := sample[np.isfinite(sample).all(axis=1)]):
            return cls()
        with np.errstate(over="ignore"):
            middle = np.sort(sample, axis=0)[len(sample) // 2]
            widths = _typical(np.abs(sample - middle), len(sample) // 32)
            is_far = np.abs(middle) / FAR > np.where(widths > 0, widths, widths.max())
            # With an offset that float32 holds, zero stays exact, and it often stands for a missing value.
            rounded = middle.astype(np.float32)
            offset = np.where(is_far, np.where(np.abs(rounded - middle) <= 4 * widths, rounded, middle), 0)
            return cls(offset if is_far.any() else None, exponent_of(sample - offset))

    @property
    def is_plain(self) -> bool:
        return self.offset is None and not self.exponent and not self.each_row

    def exact(self, rows: Array) -> Array:
        """In this frame, as float64."""
        rows = np.asarray(rows, np.float64)
        with np.errstate(over="ignore"):
            if self.each_row:
                return np.asarray(np.ldexp(rows, -row_exponents(rows)))
            rows = rows if self.offset is None else rows - self.offset
            return np.ldexp(rows, -self.exponent) if self.exponent else rows

    def rounded(self, rows: Array, limit: float = LARGEST_FLOAT) -> Array:
        """A matrix in this frame, as float32. A finite value stays finite, and stops at `limit`."""
        if self.is_plain and not is_wide(rows) and limit == LARGEST_FLOAT:
            return np.array(rows, np.float32, order="C")
        result = np.empty(rows.shape, np.float32)
        for span in blocks_of(rows):
            block, part = rows[span], result[span]
            with np.errstate(over="ignore"):
                part[...] = self.exact(block)
            if not -limit <= part.min() <= part.max() <= limit:
                np.clip(part, -limit, limit, out=part, where=np.isfinite(block))
        return result

    def on_device(self, device: Device, rows: Operand) -> Tensor:
        """The same as a Tensor."""
        if self.is_plain and not is_wide(rows):
            return as_float32(device, rows)
        if not isinstance(rows, Tensor) or self.offset is None or self.exponent:
            return as_float32(device, self.rounded(np.asarray(rows)))
        return reduce(sub, [as_float32(device, term) for term in offset_terms(self.offset)], as_float32(device, rows))

    def restored(self, codes: Array) -> Array:
        """From this frame, as float64."""
        scaled: Array = np.ldexp(codes.astype(np.float64), self.exponent)
        return scaled if self.offset is None else scaled + self.offset

    def rounding(
        self, rows: Array, labels: Array, codes: Array | None, weights: Any = 1.0, noise: float = 0.0
    ) -> tuple[float, float]:
        """What rounding changes between rows of one label, and how far they are from their codes, in summed squares.

        `codes` are in this frame. Without them, each label's first row stands for its code. Errors up to `noise`,
        and those of float64 itself, do not count. `resolves` judges the two results.
        """
        kept = (labels >= 0) & (np.asarray(weights) > 0)
        rows, labels, weights = rows[kept], labels[kept], np.broadcast_to(weights, kept.shape)[kept]
        exact, rounded = self.exact(rows), self.rounded(rows).astype(np.float64)
        errors = np.ldexp(FLOAT64_ROUNDING * np.abs(rows, dtype=np.float64) + noise, -self.exponent)
        if self.each_row:
            exact, rounded, errors = directions(exact), directions(rounded), np.full(rows.shape, 2 * FLOAT64_ROUNDING)
        _, positions, places = np.unique(labels, return_index=True, return_inverse=True)
        firsts = positions[places]  # for each row, the first one with its label
        apart = exact - exact[firsts]
        lost = np.maximum(np.minimum(np.abs(apart - (rounded - rounded[firsts])), np.abs(apart)) - errors, 0)
        if codes is not None:
            own = codes[labels].astype(np.float64)
            apart = np.maximum(np.abs(rounded - own) - 2 * MEAN_ROUNDING * np.abs(own), 0)
        return float(weights @ np.square(lost).sum(axis=1)), float(weights @ np.square(apart).sum(axis=1))


PLAIN = Frame()


def is_wide(value: Any) -> bool:
    """Whether its dtype has values that float32 lacks."""
    return not np.can_cast(value.dtype, np.float32)


def exactly_float32(values: Array) -> Array:
    """As float32 if that changes none of them, and otherwise as they are."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    is_same = np.array_equal(rounded[:1], values[:1], equal_nan=True) and np.array_equal(rounded, values, True)
    return rounded if is_same else values


def for_tensors(codes: Array, may_centre: bool, is_result: bool = False, detail: float = 0.0) -> Frame | None:
    """A frame in which float32 can stand in for float64 codes, so that a Tensor need not leave its device.

    `detail` is the size of what will be added to the codes, if anything is.
    """
    frame = Frame.of(codes[sample_positions(len(codes))]) if may_centre else PLAIN
    # In this order, codes of one tight group follow each other.
    with np.errstate(all="ignore"):
        exact = frame.exact(codes)
        exact = exact[np.argsort(exact @ np.sqrt(np.arange(2, codes.shape[1] + 2)))]
        gaps, losses = (np.abs(each).max(axis=1) for each in (np.diff(exact, axis=0), exact - exact.astype(np.float32)))
    share = RESULT_ROUNDING if is_result else CODE_ROUNDING
    if 0 < share * detail < 2.0**-24 * np.abs(exact).max():
        return None
    is_kept = (gaps == 0) | (losses[1:] <= share * gaps)
    can_subtract = frame.offset is None or np.abs(frame.offset).max() <= LARGEST_FLOAT
    return frame if is_kept.all() and not (frame.exponent or exponent_of(exact)) and can_subtract else None


def offset_terms(offset: Array) -> list[Array]:
    """One or two vectors that add up to the offset, even once they are float32."""
    high = offset.astype(np.float32)
    return [term for term in (high, offset - high) if term.any()]


def resolves(lost: float, spread: float) -> bool:
    return lost <= TOLERANCE * spread


def unresolved(operator: str, name: str) -> ArgumentError:
    return ArgumentError(
        f"{operator}: float32 cannot resolve {name}: it has groups of rows that lie too far from each other, or from "
        "earlier rows, for the small differences within them; take each group on its own, or move them together"
    )


def exponent_of(rows: Array) -> int:
    """That of the finite rows' typical magnitude, or 0 if it needs no scaling."""
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    if sizes.min() >= SMALLEST and sizes.max() <= LARGEST:
        return 0
    size = float(_typical(sizes[np.isfinite(sizes[:, 0])])[0]) if np.isfinite(sizes).any() else 0.0
    return 0 if SMALLEST <= size <= LARGEST else int(np.frexp(size)[1])


def row_exponents(rows: Array) -> Array:
    return np.asarray(np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])


def directions(rows: Array) -> Array:
    """Each row at length 1, in float64, unless it is all zeros."""
    rows = Frame(each_row=True).exact(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 0.5))


def sample_positions(rows: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, SAMPLE_ROWS), replace=False))


def _typical(sizes: Array, least: int = 0) -> Array:
    """The median of each column's values that are not zero, or zero if it has no more than `least` of them."""
    ordered, counts = np.sort(sizes, axis=0), np.count_nonzero(sizes, axis=0)
    return np.where(counts > least, ordered[len(sizes) - 1 - counts // 2, np.arange(sizes.shape[1])], 0)
