"""The integer arithmetic with which work and memory are cut up."""

from collections.abc import Iterator


def spans(rows: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most` that cover `total`."""
    return ceil_div(total, ceil_div(total, most))


def power_of_two_below(count: int) -> int:
    """The largest that is at most `count`, or 1."""
    return 1 << max(count.bit_length() - 1, 0)
