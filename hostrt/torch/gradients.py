"""A backward pass that goes by the names of its arguments, as an operator of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hostrt.runtime import Tensor as OwnTensor
from hostrt.runtime.cuda import deliver, receive
from hostrt.runtime.device import device_beside
from hostrt.torch.crossing import to_array
from hostrt.torch.errors import CallError, UnsupportedError
from hostrt.torch.library import Rules
from hostrt.torch.packed import Path, define_packed, dotted, pack, with_paths

# Given a tensor and the keys that lead to it, whether it goes as an array, whose values hostrt converts.
Converted = Callable[[Path, Tensor], bool]


class Gradients:
    """`compute` takes hostrt's arguments and the names of those that need gradients, and gives a dict of gradients."""

    def __init__(
        self, name: str, what: str, compute: Callable[..., Mapping[str, Any]], is_converted: Converted
    ) -> None:
        self._what, self._compute, self._is_converted = what, compute, is_converted
        rules = Rules(why_no_gradient="a backward kernel has no derivative, so there is no second one")
        self._operator = define_packed(f"{name}_backward", self._run, self._fake, rules)

    def __call__(self, arguments: Mapping[str, Any], wanted: Sequence[Path]) -> dict[Path, Tensor]:
        results = self._operator(*pack(self._what, {**arguments, "": [dotted(each) for each in wanted]}))
        return dict(zip(wanted, results, strict=True))

    def _run(self, arguments: dict[str, Any]) -> list[Tensor]:
        wanted = _wanted(arguments)

        def compute(given: Mapping[str, Any]) -> list[Any]:
            found = dict[Path, Any]()
            with_paths(found.__setitem__, self._compute(given, list(dict.fromkeys(path[0] for path in wanted))))
            for path, source in wanted.items():
                if (gradient := found.get(path)) is None:
                    raise UnsupportedError(
                        f"{self._what}: {dotted(path)} requires a gradient, but it has none; pass its .detach()"
                    )
                if gradient.shape != source.shape:
                    raise CallError(
                        f"{self._what}: the gradient of {dotted(path)} must have its shape, {tuple(source.shape)}, "
                        f"got {gradient.shape}"
                    )
            return [found[path] for path in wanted]

        results = on_device(compute, arguments, self._is_converted)
        return [each.to(source.dtype) for each, source in zip(results, wanted.values(), strict=True)]

    def _fake(self, arguments: dict[str, Any]) -> list[Tensor]:
        return [each.new_empty(each.shape) for each in _wanted(arguments).values()]


def on_device(function: Callable[[Any], Sequence[Any]], arguments: Any, is_converted: Converted) -> list[Tensor]:
    """Call it with a Tensor for each tensor, and give its results where the first of those is."""
    tensors = _tensors(arguments)
    home = next((each.device for each in tensors.values() if each.dim()), None)
    home = home or next((each.device for each in tensors.values()), torch.device("cpu"))
    device = device_beside(home)
    crossing = {path: each for path, each in tensors.items() if not is_converted(path, each)}
    given: dict[Path, Any] = {
        path: to_array(each, dotted(path)) for path, each in tensors.items() if path not in crossing
    }
    given |= zip(crossing, receive(device, [*crossing.values()]) if crossing else (), strict=True)
    with device.as_default():
        results = function(with_paths(lambda path, leaf: given.get(path, leaf), arguments))
    own = [each.packed() if isinstance(each, OwnTensor) else device.tensor(each).packed() for each in results]
    return deliver(own, home) if own else []


def _tensors(nest: Any) -> dict[Path, Tensor]:
    found: dict[Path, Any] = {}
    with_paths(found.__setitem__, nest)
    return {path: each for path, each in found.items() if isinstance(each, Tensor)}


def _wanted(arguments: dict[str, Any]) -> dict[Path, Tensor]:
    """Which are taken out of the arguments."""
    names, tensors = arguments.pop(""), {dotted(path): (path, each) for path, each in _tensors(arguments).items()}
    return dict(tensors[name] for name in names)
