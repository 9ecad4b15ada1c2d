"""The integer arithmetic with which work and memory are cut up."""

import math
from collections.abc import Iterator

from hostrt.symbols import lifted

gcd = lifted(math.gcd)


def spans(rows: int, step: int) -> Iterator[slice]:
    return (slice(at * step, min((at + 1) * step, rows)) for at in range(ceil_div(rows, step)))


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
