"""Letting a function of Tensors take and give PyTorch's CUDA tensors."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from hostrt.runtime import Tensor
from hostrt.runtime.cuda import deliver, receive
from hostrt.runtime.device import device_beside
from hostrt.runtime.dlpack import is_cuda_tensor

P = ParamSpec("P")
T = TypeVar("T")


def takes_cuda(function: Callable[P, T]) -> Callable[P, T]:
    """All cross together, in one round trip. Results stay Tensors if an argument was one."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        values = _leaves((*arguments, *options.values()))
        if not (sources := [each for each in values if type(each) is not Tensor and is_cuda_tensor(each)]):
            return function(*arguments, **options)
        own = next((each.device for each in values if isinstance(each, Tensor)), None)
        tensors = receive(own or device_beside(sources[0].device), sources)
        given, named = _replaced((arguments, tuple(options.values())), sources, tensors)
        results = function(*given, **dict(zip(options, named, strict=True)))
        made = [] if own else [each for each in _leaves((results,)) if isinstance(each, Tensor)]
        return _replaced(results, made, deliver(made, sources[0].device)) if made else results

    return call


def _leaves(values: tuple[Any, ...]) -> list[Any]:
    """With each pair, such as a `Statistics`, taken apart."""
    return [leaf for each in values for leaf in (each if isinstance(each, tuple) else (each,))]


def _replaced(value: Any, olds: list[Any], news: list[Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_replaced(each, olds, news) for each in value)
    return next((new for old, new in zip(olds, news, strict=True) if old is value), value)
