"""Strided views as the arguments of an operator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import product
from threading import get_ident
from typing import Any

from hostrt.operators.trees import leaves, mapped
from hostrt.runtime import Tensor
from hostrt.runtime.guard import Untraceable, traces
from hostrt.runtime.queue import Observer, Run
from hostrt.runtime.spec import STRIDED
from hostrt.runtime.storage import Storage
from hostrt.runtime.views import share_elements


class _Writes(Observer):
    def __init__(self) -> None:
        self.storages: set[Storage] = set()

    def started(self, run: Run) -> None:
        self.storages.update(run.storages[role] for role in run.plan.written)


@contextmanager
def noting_writes(device: Any) -> Iterator[set[Storage]]:
    """Gives the storages that the block's kernels write."""
    writes = _Writes()
    try:
        device.queue.watch(writes)
        yield writes.storages
    finally:
        writes.active = False


def on_packed(function: Callable[..., Any], takes_channels_last: bool) -> Callable[..., Any]:
    """The function, on a contiguous copy of each strided view. What it writes to one is copied back."""

    def is_view(leaf: Any) -> bool:
        return type(leaf) is Tensor and bool(leaf.spec.walk or (leaf.spec.layout_inferred and not takes_channels_last))

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        tensors = dict.fromkeys(each for each in leaves((arguments, options)) if type(each) is Tensor)
        strided = [*filter(is_view, tensors)]
        shared = [each for pair in product(strided, tensors) if _are_entangled(*pair) for each in pair]
        if not strided or (shared and get_ident() not in traces):  # a copy would miss what is written to the other
            return function(*arguments, **options)
        copies = {view: view.copy() for view in strided}
        arguments, options = mapped(lambda leaf: copies[leaf] if is_view(leaf) else leaf, (arguments, options))
        with noting_writes(strided[0].device) as written:
            results = function(*arguments, **options)
        if any(copies.get(each, each).storage in written for each in shared):
            raise Untraceable
        views = {copy: view for view, copy in copies.items()}
        for copy, view in views.items():
            if copy.storage in written:
                view.copy_elements(copy)
        return mapped(lambda leaf: views.get(leaf, leaf) if type(leaf) is Tensor else leaf, results)

    return call


def _are_entangled(first: Tensor, second: Tensor) -> bool:
    return first is not second and first.storage is second.storage and share_elements(first, second)


def as_it_lies(leaf: Any) -> Any:
    """A view that no binding can start or end at, as a strided one, which is walked in its storage and not copied."""
    if type(leaf) is not Tensor or leaf.offset is None:
        return leaf
    if not (leaf.offset % leaf.device.info.offset_alignment or leaf.nbytes % 4) or not leaf.ndim:
        return leaf
    walk = (leaf.offset, *leaf.strides)
    return Tensor(leaf.device, leaf.storage, leaf.spec._replace(layout=STRIDED, layout_inferred=False, walk=walk))
