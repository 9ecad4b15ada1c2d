"""The values of a function's generic parameters, which its arguments give."""

import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.functions.signature import SLANG_NAMES, Signature
from hostrt.operators.tracing import is_host_array
from hostrt.operators.trees import leaves
from hostrt.ops.types import FLOAT32, promoted, result_type
from hostrt.runtime import Tensor, Variable
from hostrt.runtime.spec import is_float, short_name


def specialized_name(signature: Signature, given: Mapping[str, Any]) -> str:
    """Such as `blend<half, 3>`."""
    values: dict[str, list[Any]] = {name: [] for name in signature.generics}
    sizes: dict[str, int] = {}
    for each in signature.parameters:
        if (value := given.get(each.name)) is not None:
            value = value.value if isinstance(value, Variable) else value
            element = re.fullmatch(r"\w*Buffer<(\w+)[,>].*", each.type.name)
            values.get(element[1] if element else each.type.item, []).append(value)
            for name, size in zip(each.type.shape[::-1], _shape_of(value)[::-1], strict=False):
                sizes.setdefault(name, size)
    found = []
    for name, own in values.items():
        if not own and name not in sizes:
            raise ArgumentError(
                f"{signature.name}: no argument gives its generic parameter {name} a value; "
                f'give them all in its name, as in hostrt.function(source, "{signature.name}<...>")'
            )
        found.append(_type_name(signature, name, own) if own else str(sizes[name]))
    return f"{signature.name}<{', '.join(found)}>"


def _type_name(signature: Signature, name: str, values: Sequence[Any]) -> str:
    """A Tensor cannot be converted, so it decides. Host arrays come next, and then numbers."""
    what, arrays = signature.name, [each for each in values if isinstance(each, Tensor)]
    if fixed := [each for each in arrays if not is_host_array(each)]:
        dtype = fixed[0].dtype
    else:
        numbers = [each for each in leaves(values) if not isinstance(each, Tensor)]
        numbers += [0] * (not arrays and not numbers)  # `leaves` passes over integers
        dtypes = [each.dtype for each in arrays] or [np.dtype(bool)]
        dtype = reduce(partial(promoted, what), dtypes)
        if numbers and not is_float(dtype) and (is_float(own := result_type(what, numbers)) or not arrays):
            dtype = own
        if not is_float(dtype) and any("Float" in each for each in signature.generics[name]):
            dtype = FLOAT32
    if short_name(dtype) not in SLANG_NAMES:
        raise ArgumentError(f"{what}: its generic parameter {name} takes one of Slang's numbers, got {dtype}")
    return SLANG_NAMES[short_name(dtype)]


def _shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, tuple | list):
        return (len(value), *_shape_of(value[0])) if value else (0,)
    return value.shape if isinstance(value, Tensor) else ()
