"""One call of an operator whose arguments include host arrays: uploading those, and bringing back what was written."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from inspect import BoundArguments, Signature
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.kinds import is_array, is_foreign
from hostrt.operators.packing import noting_writes
from hostrt.operators.planned import plan_of, run
from hostrt.operators.tracing import Conversion, Traced
from hostrt.operators.trees import leaves, mapped, unchanged
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.binding.arrays import check_in_place, download_arrays
from hostrt.runtime.host_arrays import as_array, cast_to, layout_of
from hostrt.runtime.spec import CONTIGUOUS, as_dtype, make_spec
from hostrt.runtime.storage import Storage, storage_bytes

Sources = dict[Tensor, tuple[str, Any]]  # each with the name of its parameter


class Call(NamedTuple):
    function: Callable[..., Any]
    name: str
    signature: Signature
    arguments: dict[str, Any]  # by parameter
    layout: str | None  # that arrays are uploaded in; None keeps theirs
    textures: tuple[Any, ...] = ()  # the items of Sources for the arrays that are Textures already
    shapes: tuple[str, ...] = ()  # the arguments that are a shape with the rows' first axes
    part_bytes: int | None = None

    def with_values(self, values: Mapping[str, Any]) -> "Call":
        return self._replace(arguments={**self.arguments, **values})

    def with_rows(self, rows: Mapping[str, Any], leading: int) -> "Call":
        """The call on a part of its rows."""
        sizes = next(iter(rows.values())).shape[:leading]
        return self.with_values({**rows, **{name: (*sizes, *self.arguments[name][leading:]) for name in self.shapes}})

    def spread(self) -> tuple[tuple[Any, ...], dict[str, Any], list[Any]]:
        """As `planned.run` takes them: the arguments by position and by name, and their tensors."""
        bound = BoundArguments(self.signature, self.arguments)
        tensors = [each for each in leaves((bound.args, bound.kwargs)) if isinstance(each, Tensor | Texture)]
        return bound.args, bound.kwargs, tensors

    def sketched(self, device: Any) -> tuple["Call", Traced | None]:
        """The call with a Tensor that has no memory for each array, in the dtype that the kernels take, and its plan.

        Such a Tensor's `storage` is the array.
        """

        def sketch(name: str, leaf: Any) -> Any:
            if not is_foreign(leaf):
                return leaf
            try:
                layout = self.layout or (layout_of(leaf) if isinstance(leaf, np.ndarray) else CONTIGUOUS)
                return Tensor(device, leaf, make_spec(leaf.shape, as_dtype(leaf.dtype), layout, layout_inferred=True))
            except ArgumentError as error:
                cause = (
                    str(error).removeprefix("tensor: ").replace("dtype must be one of", "must have one of the dtypes")
                )
                remedy = "; cast it with .astype" * ("dtypes" in cause)
                raise ArgumentError(f"{self.name}: {name} {cause}{remedy}") from None

        call = self.with_values({name: mapped(partial(sketch, name), value) for name, value in self.arguments.items()})
        converted: list[Tensor] = []
        while True:
            arguments, options, tensors = call.spread()
            loose = [at for at, each in enumerate(tensors) if _is_sketch(each) and id(each) not in map(id, converted)]
            try:
                traced = plan_of(self.function, device, arguments, options, loose)
            except Conversion as needed:
                old = new = tensors[needed.role]
                if needed.upload:
                    new = needed.upload(as_array(old.storage))
                    name = next(name for name, each in call.arguments.items() if id(old) in map(id, leaves(each)))
                    call = call._replace(textures=(*call.textures, (new, (name, old.storage))))
                elif needed.dtype is None:
                    new = old.storage if old.dtype.names else np.asarray(old.storage).tolist()
                else:
                    spec = make_spec(old.shape, needed.dtype, old.layout, layout_inferred=True)
                    converted.append(new := Tensor(device, old.storage, spec))
                call = call.with_values(mapped(lambda leaf: new if leaf is old else leaf, call.arguments))  # noqa: B023
                continue
            for each in filter(_is_sketch, tensors):
                storage_bytes(each.spec, device.info)
            return call, traced

    def run(self, device: Any) -> tuple[Any, set[Storage]]:
        """Its results, and the storages that it wrote. Arrays among those are changed in place."""
        sketched, traced = self.sketched(device)
        return sketched.run_sketched(device, traced)

    def with_uploads(self, device: Any, skipped: Collection[str] = ()) -> tuple[dict[str, Any], Sources]:
        """The values of a sketched call's other arguments, and the array that each new Tensor came from."""
        sources: Sources = dict(self.textures)

        def uploaded(name: str, leaf: Any) -> Any:
            if not _is_sketch(leaf):
                return leaf
            array = as_array(leaf.storage)
            if array.dtype.newbyteorder("=") != leaf.dtype:
                array = cast_to(array, leaf.dtype, f"{self.name}: {name}")
            tensor = Tensor(device, device.tensor(array, layout=leaf.layout).storage, leaf.spec)
            sources[tensor] = name, leaf.storage
            return tensor

        names = (name for name in self.arguments if name not in skipped)
        return {name: mapped(partial(uploaded, name), self.arguments[name]) for name in names}, sources

    def run_sketched(self, device: Any, traced: Traced | None) -> tuple[Any, set[Storage]]:
        values, sources = self.with_uploads(device)
        arguments, options, tensors = self.with_values(values).spread()
        if traced is not None:
            written = {tensors[role].storage for role in traced.written}
            changed = self._changed(sources, written)
            results = run(self.function, device, arguments, options, traced, tensors)
        else:
            with noting_writes(device) as written, unchanged(self.name, arguments, options):
                results = run(self.function, device, arguments, options, None, tensors)
            changed = self._changed(sources, written)
        download_arrays(self.name, changed)
        return results, written

    def _changed(self, sources: Sources, written: set[Storage]) -> list[tuple[str, Any, Tensor, bool]]:
        """The arrays to bring up to date. Refuses one that cannot be."""
        changed = [(*source, tensor, False) for tensor, source in sources.items() if tensor.storage in written]
        for name, array, tensor, _ in changed:
            check_in_place(self.name, name, array, [each for other, each in sources.items() if other is not tensor])
        return changed


def _is_sketch(leaf: Any) -> bool:
    return type(leaf) is Tensor and is_array(leaf.storage)
