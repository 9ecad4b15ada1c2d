"""The attributes of a kernel's arguments, checked."""

import math
from contextlib import suppress

from hostrt.compiler.lowering.reflection import Attributes
from hostrt.compiler.problem import KernelError
from hostrt.registry.kernel import ANY_DTYPE, ELEMENT_TYPES, SHORT_TYPES
from hostrt.registry.layout import MATRIX, SMALL_FLOATS, Layout

# What a buffer of numbers or vectors accepts without a `buffer` attribute.
_IMPLIED_TYPES = ("f16", "f32", "f64", "i32", *SMALL_FLOATS)


def short_type(element_type: str) -> str:
    return SHORT_TYPES.get(element_type, element_type)


def buffer(marks: Attributes, elements: Layout | None, dtype: str) -> tuple[tuple[str, ...], str | None]:
    """The element types that a buffer accepts, and the expression for its least size. `dtype` is the kernel's."""
    is_plain = elements is not None and len(elements.shape) - 1 == elements.rank < MATRIX
    implied = elements.type if elements and is_plain and elements.type in _IMPLIED_TYPES else ""
    text, count = map(str, marks["buffer"]) if len(marks.get("buffer", ())) == 2 else (implied, "")
    types = [dtype if name == "dtype" else short_type(name) for name in text.replace(" ", "").split("|") if name]
    for name in types:
        if name not in (*ELEMENT_TYPES, ANY_DTYPE):
            known = ", ".join([*ELEMENT_TYPES, ANY_DTYPE, "dtype"])
            raise KernelError(
                f"unknown element type {name!r} in a buffer attribute; there are {known}", near=f'"{text}"'
            )
    return () if ANY_DTYPE in types else tuple(types), count or None


def bounds(name: str, marks: Attributes) -> tuple[float, float] | None:
    if len(marks.get("bounds", ())) != 2:
        return None
    texts = tuple(map(str, marks["bounds"]))
    with suppress(ValueError, OverflowError):
        lowest, highest = map(_number, texts)
        if math.isfinite(lowest) and math.isfinite(highest) and lowest <= highest:
            return lowest, highest
    raise KernelError(
        f"the bounds of {name!r} must be two finite numbers, the lowest first, not {texts}", near=f'"{texts[0]}"'
    )


def tune(name: str, scalar_type: str, marks: Attributes) -> tuple[float, ...]:
    """The values that a tuner may give a constant."""
    for text in map(str, marks.get("tune", ())):
        with suppress(ValueError, OverflowError):
            values = [_number({"true": "1", "false": "0"}.get(part.strip(), part.strip())) for part in text.split(",")]
            count = 2 ** (1 if scalar_type == "bool" else int(scalar_type[1:]))
            legal = {"f": None, "i": range(-count // 2, count // 2)}.get(scalar_type[0], range(count))
            if all(math.isfinite(each) if legal is None else type(each) is int and each in legal for each in values):
                return tuple(dict.fromkeys(map(bool, values) if scalar_type == "bool" else values))
        raise KernelError(
            f"the tune attribute of {name!r} must be {scalar_type} values with commas between them, not {text!r}",
            near=f'"{text}"',
        )
    return ()


def _number(text: str) -> float:
    return int(text) if text.lstrip("-").isdecimal() else float(text)
