"""What a kernel printed, as text."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from hostrt.spirv.guards.report import LOG_START, LOG_WORDS, Site, Words

# C's conversions, and GLSL's `%v3f` for a vector. `%ul` and `%lu` both mean 64 bits.
_CONVERSION = re.compile(r"%%|%([-+ #0]*\d{0,3}(?:\.\d{0,3})?)(?:v[2-4])?(?:hh?|ll?|z)?(?:ul|([diuoxXeEfFgGaAcp]))")


def printed(report: Words, sites: Sequence[Site]) -> Iterator[tuple[tuple[int, ...], str]]:
    """Each printf of the log, in the order of the calls, after its thread's z, y and x."""
    log, at = report[LOG_START : LOG_START + LOG_WORDS].tobytes(), 0
    while at + 16 <= len(log) and (head := struct.unpack_from("<4I", log, at))[0]:
        site, arguments, at = sites[head[0] - 1], [], at + 16
        for codes in site.shape:
            arguments.append(struct.unpack_from(f"<{codes}", log, at))
            at += struct.calcsize(f"<{codes}")
        yield head[:0:-1], _formatted(str(site.subject), arguments)


def _formatted(text: str, arguments: list[tuple[Any, ...]]) -> str:
    """A conversion with no argument is left as it is. One of the wrong type shows the argument's value."""
    remaining = iter(arguments)

    def convert(match: re.Match[str]) -> str:
        if match[0] == "%%" or (components := next(remaining, None)) is None:
            return "%" if match[0] == "%%" else match[0]
        return ", ".join(_number(match[1], match[2] or "u", each) for each in components)

    return _CONVERSION.sub(convert, text)


def _number(flags: str, letter: str, value: float) -> str:
    if letter in "aA":
        return float(value).hex()
    if isinstance(value, float):
        return f"%{flags}{letter if letter in 'eEfFgG' else 'g'}" % value
    if letter == "c":
        return chr(value % 256)
    if letter in "uoxXp" and value < 0:
        value += 2**32 if value >= -(2**31) else 2**64
    return f"%{flags}{letter.replace('p', 'x')}" % value
