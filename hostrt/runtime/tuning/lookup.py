"""Which stored winner, if any, a dispatch uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo
from hostrt.registry import Buffer, Constant, Kernel, Registry, Scalar
from hostrt.registry.expression import parse
from hostrt.registry.kernel import ANY_DTYPE
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tuning import winners
from hostrt.runtime.variable import substituted


def rivals_of(default: Kernel, registry: Registry | None) -> list[Kernel]:
    """The variants that a dispatch by name could use instead, after `default` itself."""
    others = registry.variants(default.name) if registry else ()
    return [default, *(each for each in others if each != default and each.dtype in (default.dtype, ANY_DTYPE))]


def named_constants(rivals: Sequence[Kernel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = {each.name for kernel in rivals for each in kernel.constants}
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in arguments.items()
        if name in names
    }


def key_of(
    rivals: Sequence[Kernel], threads: Any, arguments: Mapping[str, Any], constants: Mapping[str, Any]
) -> object:
    """The SPIR-V, the constants that the caller fixed, and the size class, whether or not outputs are passed."""
    kernel = rivals[0]
    given = {kernel.arguments[name]: value for name, value in arguments.items() if name in kernel.arguments}
    tensors = {each: value for each, value in given.items() if isinstance(each, Buffer) and isinstance(value, Shaped)}
    inputs = {each: value for each, value in tensors.items() if each.reads and not each.writes}
    sizes = {
        each.name: (str(value.dtype), *map(winners.size_class, value.shape))
        for each, value in (inputs or tensors).items()
    }
    inferred = {name for each in inputs or tensors for name, _ in filter(None, parse(each.shape or "").bare)}
    for each, value in given.items():
        if (
            isinstance(each, Scalar)
            and each.name in kernel.sizing_names
            and inferred.isdisjoint((each.name, *each.aliases))
        ):
            sizes[each.name] = _classes(value)
    fixed = {name: float(value) if isinstance(value, int | float) else value for name, value in constants.items()}
    return sorted(map(winners.digest, rivals)), sorted(fixed.items()), sorted(sizes.items()), _classes(threads)


def stored_winner(
    info: DeviceInfo, rivals: Sequence[Kernel], threads: Any, arguments: Mapping[str, Any]
) -> tuple[Kernel, dict[str, Any]] | None:
    """Its kernel, and the arguments for that."""
    if not (len(rivals) > 1 or any(each.tune for each in rivals[0].constants)) or not winners.has_any(info):
        return None
    constants = named_constants(rivals, arguments)
    winner = winners.load(info, key_of(rivals, threads, arguments, constants))
    kernel = next((each for each in rivals if winner and winners.digest(each) == winner["spirv"]), None)
    if kernel is None:
        return None
    return kernel, for_variant(kernel, rivals, {**winner["constants"], **arguments})


def for_variant(kernel: Kernel, rivals: Sequence[Kernel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, less the constants that only other variants have."""
    foreign = named_constants(rivals, arguments)
    return {
        name: value
        for name, value in arguments.items()
        if name not in foreign or isinstance(kernel.arguments.get(name), Constant)
    }


def _classes(value: Any) -> tuple[Any, ...]:
    value = substituted(value, {})
    parts = value if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim) else [value]
    return tuple(winners.size_class(int(part)) for part in parts if isinstance(part, int | np.integer))
