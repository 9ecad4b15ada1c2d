"""The built-in kernels, and the constants that several of them take."""

from collections.abc import Mapping
from typing import Any

from hostrt.registry import Kernel
from hostrt.runtime.plan import builtin as builtin
from hostrt.runtime.spec import Shaped, short_name

# The values of a `..._format` constant, as shaders/ops/formats.slang numbers them. Indices move as plain words.
FORMATS = {"f32": 0, "i32": 0, "f16": 1, "bf16": 2}


def format_of(tensor: Shaped) -> int:
    return FORMATS[short_name(tensor.dtype)]


def formats(source: Shaped, result: Shaped) -> dict[str, int]:
    return {"source_format": format_of(source), "result_format": format_of(result)}


def call_with(kernel: Kernel, known: Mapping[str, Any], **own: Any) -> Any:
    """Besides its own arguments, the kernel gets those that it declares of the `known` ones."""
    return kernel(**{name: known[name] for name in kernel.arguments if name in known} | own)
