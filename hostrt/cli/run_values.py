"""Turning the words of a `hostrt run` command into a kernel's arguments."""

import os
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import DeviceInfo
from hostrt.data.formats.npy import read_header
from hostrt.errors import ArgumentError
from hostrt.registry import Constant, Kernel, Scalar
from hostrt.registry.kernel import DTYPES, Sampler
from hostrt.runtime.spec import short_name
from hostrt.runtime.storage import refuse_too_large
from hostrt.runtime.texture import make_sampler

_BOOLS = {"true": True, "1": True, "false": False, "0": False}
# A .npy file has no name for bfloat16: NumPy stores it as two opaque bytes.
_STORED_BFLOAT16 = np.dtype("V2")


def pairs(words: Iterable[str]) -> dict[str, str]:
    """`name=value` words as a dict."""
    found = {}
    for word in words:
        name, _, value = word.partition("=")
        if not (name and value):
            raise ArgumentError(f"run: an argument must be name=value, got {word!r}")
        if name in found:
            raise ArgumentError(f"run: {name} is given twice")
        found[name] = value
    return found


def scalars(kernel: Kernel, texts: dict[str, str]) -> dict[str, Any]:
    """The kernel's scalars, constants and samplers, each parsed as its type. A sampler that is left out is linear."""
    values: dict[str, Any] = {}
    for name, text in texts.items():
        argument = kernel.arguments.get(name)
        if isinstance(argument, Sampler):
            filter, _, address = text.lower().partition(",")
            values[argument.name] = make_sampler(filter, address or "clamp")
        elif isinstance(argument, Scalar):
            parts = _scalar(kernel, name, text, argument.type, len(argument.offsets))
            values[name] = np.reshape(parts, (-1, argument.columns)) if argument.columns else parts
        elif isinstance(argument, Constant):
            values[name] = _scalar(kernel, name, text, argument.type, 1)
        elif argument is None:  # a bit field, or else for the dispatch to refuse
            values[name] = int(text) if text.removeprefix("-").isdecimal() and len(text) < 30 else text
    return {each.name: make_sampler("linear", "clamp") for each in kernel.samplers if each.required} | values


def sizes(what: str, text: str) -> tuple[int, ...]:
    """Comma-separated counts."""
    if not all(part.isdecimal() and len(part) < 20 for part in text.split(",")):
        raise ArgumentError(f"run: {what} must be whole numbers with commas between them, got {text!r}")
    return tuple(map(int, text.split(",")))


def is_array_file(path: str) -> bool:
    return Path(path).suffix.lower() == ".npy"


def load_array(name: str, path: str, info: DeviceInfo) -> NDArray[Any]:
    """A .npy file. One too large for the device is refused before it is read."""
    try:
        with open(path, "rb") as file:
            header, size = read_header(file), os.fstat(file.fileno()).st_size
            header.check(size)
            if extra := size - header.end:
                raise ArgumentError(
                    f"run: {name} must be a .npy file of one array, but {path} has {extra:,} bytes after it"
                )
            dtype = DTYPES["bf16"] if header.dtype == _STORED_BFLOAT16 else header.dtype
            if not (dtype.names or short_name(dtype)):
                raise ValueError(f"its dtype is {dtype}")
            refuse_too_large(header, dtype, info)
            file.seek(0)
            array = np.lib.format.read_array(file)
            return array if dtype.names else array.view(dtype)
    except ArgumentError:
        raise
    except (OSError, ValueError, OverflowError, TokenError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ArgumentError(f"run: {name} must be a .npy file of numbers, got {path!r}: {cause}") from None


def _scalar(kernel: Kernel, name: str, text: str, scalar_type: str, count: int) -> Any:
    try:
        parts = [_number(part.strip().lower(), scalar_type) for part in text.split(",")]
    except (ValueError, KeyError):
        parts = []
    if len(parts) != count:
        expected = f"one {scalar_type}" if count == 1 else f"{count} {scalar_type} values with commas between them"
        raise ArgumentError(f"{kernel.name}: {name} must be {expected}, got {text!r}")
    return parts[0] if count == 1 else parts


def _number(text: str, scalar_type: str) -> bool | int | float:
    if scalar_type == "bool":
        return _BOOLS[text]
    return float(text) if scalar_type[0] == "f" else int(text, 16 if "x" in text else 10)
