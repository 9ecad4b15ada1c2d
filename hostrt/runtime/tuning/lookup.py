"""Which stored winner, if any, a dispatch uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo
from hostrt.registry import Constant, Kernel, Registry
from hostrt.registry.kernel import ANY_DTYPE
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.spec import Shaped
from hostrt.runtime.tuning import winners
from hostrt.runtime.variable import variable_names
from hostrt.symbols import lifted


def rivals_of(default: Kernel, registry: Registry | None, arguments: Mapping[str, Any]) -> list[Kernel]:
    """The variants that a dispatch by name could use instead, after `default` itself, with these lists."""
    others = registry.variants(default.name) if registry else ()
    rivals = [default, *(each for each in others if each != default and each.dtype in (default.dtype, ANY_DTYPE))]
    return [with_lists(each, arguments)[0] for each in rivals]


def named_constants(rivals: Sequence[Kernel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = {each.name for kernel in rivals for each in kernel.constants}
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in arguments.items()
        if name in names
    }


def subject_of(rivals: Sequence[Kernel]) -> object:
    """What winners are filed under: the code, and the attributes that say how it is launched."""
    return sorted(
        (winners.digest(each), repr((each.label, each.grid, each.buffers, each.constants))) for each in rivals
    )


def described(rivals: Sequence[Kernel], threads: Any, arguments: Mapping[str, Any]) -> dict[str, str] | None:
    """All of a call but its tensors' values, by name. None if the device or a replay decides any of it."""
    if isinstance(threads, Shaped) or any(any(variable_names(each)) for each in (threads, *arguments.values())):
        return None
    known = rivals[0].arguments
    texts = {
        getattr(known.get(name), "name", name): _text(each) for name, each in arguments.items() if each is not None
    }
    return texts | ({} if threads is None else {"": _text(threads)})


def stored_winner(
    info: DeviceInfo, rivals: Sequence[Kernel], threads: Any, arguments: Mapping[str, Any]
) -> tuple[Kernel, dict[str, Any]] | None:
    """Its kernel, and the arguments for that. A winner serves only the call that it was checked on."""
    if len(rivals) == 1 and not any(each.tune for each in rivals[0].constants):
        return None
    stored = winners.remembered(info, rivals, lambda: sorted(winners.load(info, subject_of(rivals)).items()))
    if not stored or (call := described(rivals, threads, arguments)) is None:
        return None
    for _, winner in stored:
        checked = winner["call"]
        if call.items() <= checked.items() and checked.keys() - call.keys() <= set(winner["implied"]):
            kernel = next(each for each in rivals if each.label == winner["kernel"])
            return kernel, for_variant(kernel, rivals, {**winner["constants"], **arguments})
    return None


def for_variant(kernel: Kernel, rivals: Sequence[Kernel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, less the constants that only other variants have."""
    foreign = named_constants(rivals, arguments)
    return {
        name: value
        for name, value in arguments.items()
        if name not in foreign or isinstance(kernel.arguments.get(name), Constant)
    }


def _text(value: Any) -> str:
    """The same for 2, 2.0 and NumPy's 2, and for a list, a tuple and an array."""
    if isinstance(value, Shaped):
        return lifted("{} {} {}".format)(*value.spec[:3])
    return lifted(_text_of_numbers)(value)


def _text_of_numbers(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return " ".join(map(_text_of_numbers, value))
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer() and repr(value) != "-0.0")
    return repr(int(value) if is_whole else value)
