"""`hostrt.operator`, the one place that tells Tensors, arrays, lazy rows, CUDA tensors and Dask arrays apart."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, update_wrapper
from numbers import Integral
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.calls import Call
from hostrt.operators.kinds import as_data, is_array, is_dask_array, is_on_device, read_only
from hostrt.operators.packing import on_packed
from hostrt.operators.planned import plan_of, planned
from hostrt.operators.streaming import streamed
from hostrt.operators.tracing import Traced
from hostrt.operators.trees import downloaded, leaves, mapped
from hostrt.registry import Kernel
from hostrt.runtime import Tensor, Texture, default_device
from hostrt.runtime.cuda import copied_in, deliver, receive, shares_all, spec_of
from hostrt.runtime.device import device_beside
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.host_arrays import as_array, fits
from hostrt.runtime.spec import CONTIGUOUS, is_float

Function = Callable[..., Any]
Rows = str | Sequence[str] | Callable[[Mapping[str, Any]], Sequence[str]]
_RESULTS = (Tensor, Texture, np.ndarray, np.generic, np.dtype, str, int, float, type(None))
_READY = frozenset({Tensor, Texture, type(None)})
_LISTS = frozenset({list, tuple, range})
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def operator(
    function: Function | None = None,
    /,
    *,
    rows: Rows = (),
    row_ndim: int | None = None,
    shapes: str | Sequence[str] = (),
    channels_last: bool = False,
    strided: bool = False,
    part_bytes: int | None = None,
) -> Function:
    """Make an operator of a function that calls kernels on Tensors.

    The function is traced on stand-ins for its tensors, and its dispatches become one plan, which later calls run
    instead. The operator takes Tensors, arrays, the lazy rows of `vq.open`, CUDA tensors and Dask arrays. Its results
    are of the kind of the `rows` argument. Without `rows`, they are Tensors if any argument is one, or if there is no
    data at all.

    - `rows` names the arguments, one or a tuple, whose first axis holds independent rows. Each result must be a Tensor
      with the same rows. Such an argument streams in parts if it is larger than the device, and a Dask array gives lazy
      results. `rows` may also be a function that picks the names from a dict of the arguments, as a reduction does by
      its `axis`. That function is called only if no argument is on a device.
    - With `row_ndim=2`, a row is the last two axes of the first `rows` argument, and all the axes before them are
      independent, as the planes of images are.
    - `part_bytes` is the most of a `rows` argument to read and upload at once, even if more would fit.
    - `shapes` names arguments that hold the shape of another tensor with the same rows, such as a backward pass's
      `input_shape`. With a part of the rows, the function gets that part's shape.
    - With `strided`, the function gets strided views as they are, and not contiguous copies. That suits a function that
      only does arithmetic.
    - With `channels_last`, an array with channels-last strides keeps them, so the function must heed each tensor's
      `layout`.

    Arguments and results may nest in tuples, lists and dicts. If the results must be converted, as to NumPy arrays, any
    other object among them, such as a dataclass, is refused.

    A list counts as data for a parameter that is in `rows` or is annotated `hostrt.Tensor`. With `hostrt.Tensor |
    float`, a number stays a number, and a list takes the dtype of the other such arguments. An array for a parameter
    that is annotated as something else, such as `tuple[int, int]`, becomes a list.
    """
    if function is None:
        layouts = {"channels_last": channels_last, "strided": strided}
        return partial(operator, rows=rows, row_ndim=row_ndim, shapes=shapes, part_bytes=part_bytes, **layouts)
    if not callable(function):
        raise ArgumentError(f"operator: it takes a function, got {function!r}; name the rows with operator(rows=...)")
    if isinstance(function, Kernel) and rows:
        raise ArgumentError(
            f"operator: rows names a function's parameters, so write one that calls the kernel {function.name}"
        )
    traced = function if strided else on_packed(function, channels_last)
    name, layout = getattr(traced, "__name__", "operator"), None if channels_last else CONTIGUOUS
    blank = Call(traced, name, inspect.signature(traced), {}, layout, shapes=_names(shapes), part_bytes=part_bytes)
    router = Router(blank, rows, row_ndim)
    return update_wrapper(planned(traced, router, router.has_lists, strided), function)


def _names(names: Any) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, tuple | list) else (names,)


def _weakly_typed(array: Any, others: Sequence[Any]) -> Any:
    """The array of a list, in the dtype of another operand that holds such numbers, or else in one of 32 bits."""
    if array.dtype.kind not in "iuf":
        return array
    dtypes = [each.dtype for each in others if isinstance(getattr(each, "dtype", None), np.dtype) and each.ndim]
    if is_float(array.dtype):
        with np.errstate(over="ignore"):
            return array.astype(next(filter(is_float, dtypes), np.float32))
    narrow = (
        each for each in (*dtypes, *[np.dtype(np.int32)] * bool(dtypes)) if each.kind in "iu" and fits(array, each)
    )
    return array.astype(next(narrow, array.dtype))


def _delivered(results: Any, place: Any) -> Any:
    """With a CUDA tensor for each Tensor."""
    made = [leaf for leaf in leaves(results) if type(leaf) is Tensor]
    copies = iter(deliver(made, place) if made else ())
    return mapped(lambda leaf: next(copies) if type(leaf) is Tensor else leaf, results)


class Router:
    """Brings an operator's data to one device, and its results back in the caller's kind."""

    def __init__(self, blank: Call, rows: Rows, row_ndim: int | None) -> None:
        self._blank, self.row_ndim = blank, row_ndim  # a call that has yet to get its arguments
        self.function, self.name, self.signature, _, self.layout, _, self.shapes, part_bytes = blank
        self.rows: tuple[str, ...] = () if callable(rows) else _names(rows)
        self._pick_rows = rows if callable(rows) else None
        parameters = self.signature.parameters
        for name in (*self.rows, *self.shapes):
            if name not in parameters or parameters[name].kind in _VARIADIC:
                raise ArgumentError(
                    f"operator: {'rows' if name in self.rows else 'shapes'} must name parameters of {self.name} "
                    f"({', '.join(parameters)}), got {name!r}"
                )
        if row_ndim is not None and not (rows and isinstance(row_ndim, int) and row_ndim >= 0):
            raise ArgumentError(f"operator: row_ndim must be a count of axes, and needs rows, got {row_ndim!r}")
        if part_bytes is not None and not (rows and isinstance(part_bytes, int) and part_bytes > 0):
            raise ArgumentError(f"operator: part_bytes must be a positive integer, and needs rows, got {part_bytes!r}")
        hints = {name: each.annotation for name, each in parameters.items()}
        types = {name: hint.__name__ if isinstance(hint, type) else str(hint) for name, hint in hints.items()}
        # These take a list for an array; and those take an array for a list, as `kernel_size: Sequence[int]` does.
        single = [name for name, each in parameters.items() if each.kind not in _VARIADIC]
        self._data = {*self.rows, *(name for name in single if re.fullmatch(r"[\w.]*Tensor( \| None)?", types[name]))}
        # These take a list for an array too, but leave a number as it is.
        self._operands = {name for name in single if re.match(r"[\w.]*Tensor \| (float|int|bool)", types[name])}
        self._options = {
            name
            for name, text in types.items()
            if not (re.search("_empty|Any|Tensor|Texture|[Aa]rray", text) or hasattr(hints[name], "_fields"))
        } - self._data
        self._places = [(at, name) for at, name in enumerate(parameters) if name in self._data | self._operands]

    def has_lists(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> bool:
        """Whether an argument that must be data is not yet a Tensor."""
        for at, name in self._places:
            kind = type(arguments[at] if at < len(arguments) else options.get(name))
            if kind not in _READY and (kind in _LISTS or name in self._data):
                return True
        return False

    def __call__(self, arguments: Sequence[Any], options: Mapping[str, Any], data: list[Any], key: Hashable) -> Any:
        if data and all(map(is_cuda_tensor, data)) and shares_all(device := device_beside(data[0].device), data):
            specs = [spec_of(each, self.layout) for each in data]
            if (traced := device.plans.get(key := (key, *specs))) is None:
                device.plans.keep(key, traced := self._known_plan(device, arguments, options, data))
            if traced is not None:
                tensors = copied_in(device, data, specs)
                device.queue.run(traced.plan, storages := [each.storage for each in tensors])
                return _delivered(traced.returned(device, tensors, storages), data[0].device)
        try:
            bound = self.signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        given = {name: self._taken(name, value) for name, value in bound.arguments.items()}
        for name in self._operands & given.keys():
            if type(bound.arguments[name]) in _LISTS:
                given[name] = _weakly_typed(given[name], [bound.arguments.get(other) for _, other in self._places])
        names = self._pick_rows(given) if self._pick_rows and not any(map(is_on_device, leaves(given))) else self.rows
        rows = {name: given[name] for name in names if given.get(name) is not None}
        given |= {name: mapped(partial(self._computed, name), given[name]) for name in given if name not in rows}
        return self._on(given, rows)

    def _known_plan(
        self, device: Any, arguments: Sequence[Any], options: Mapping[str, Any], sources: list[Any]
    ) -> Traced | None:
        """That of an earlier call like this one on CUDA tensors, if it writes none of them. Its checks have passed."""
        nowhere: Any = None
        models = {id(each): Tensor(device, nowhere, spec_of(each, self.layout)) for each in sources}
        arguments, options = mapped(lambda leaf: models.get(id(leaf), leaf), (arguments, options))
        traced = plan_of(self.function, device, arguments, options, None)
        return None if traced is None or traced.written else traced

    def _on(self, given: dict[str, Any], rows: dict[str, Any]) -> Any:
        found = [(name, leaf) for name, value in given.items() for leaf in leaves(value)]
        tensors = [(name, leaf) for name, leaf in found if isinstance(leaf, Tensor | Texture)]
        for name, tensor in tensors:
            if tensor.device is not tensors[0][1].device:
                raise ArgumentError(
                    f"{self.name}: {name} must be on the device of {tensors[0][0]}, got a tensor of another device"
                )
        leading = self._leading(rows)
        shapes = tuple(name for name in self.shapes if self._has_rows(given.get(name), name, rows, leading))
        call = self._blank._replace(arguments=given, shapes=shapes)
        if any(map(is_dask_array, rows.values())) and not any(map(is_on_device, rows.values())):
            from hostrt.operators.dask import lazily

            return lazily(call, list(rows), leading)
        foreign = [leaf for _, leaf in found if is_cuda_tensor(leaf)]
        device = tensors[0][1].device if tensors else device_beside(foreign[0].device) if foreign else default_device()
        deciding = list(rows.values()) or [leaf for _, leaf in found]
        received = receive(device, foreign, self.layout) if foreign else []
        if foreign:  # all cross together, in one round trip
            own = iter(received)
            call = call.with_values(mapped(lambda leaf: next(own) if is_cuda_tensor(leaf) else leaf, call.arguments))
        is_on_host = any(map(is_array, deciding)) and not any(map(is_on_device, deciding))
        results, written = streamed(call, device, list(rows), leading) if is_on_host and rows else call.run(device)
        results = downloaded(results) if is_on_host and not rows else results
        changed = [(source, own) for source, own in zip(foreign, received, strict=True) if own.storage in written]
        is_own_kind = any(isinstance(each, Tensor | Texture) for each in deciding)
        for leaf in leaves(results) if not is_own_kind and any(map(is_array, deciding)) else ():
            if not isinstance(leaf, _RESULTS):
                raise ArgumentError(
                    f"{self.name}: Tensors in a {type(leaf).__name__} could not be given back as arrays; "
                    "return them in a tuple, a NamedTuple, a list or a dict"
                )
        stays = is_own_kind or not foreign
        if stays and not changed:
            return results
        copies, values = _delivered((None if stays else results, [own for _, own in changed]), foreign[0].device)
        for (source, _), new in zip(changed, values, strict=True):
            source.detach().copy_(new)
        return results if stays else copies

    def _taken(self, name: str, value: Any) -> Any:
        what = f"{self.name}: {name}"
        if value is None and self.signature.parameters[name].annotation is Tensor:
            raise ArgumentError(f"{what} must be a Tensor or an array, got None")
        if (name in self._data and value is not None) or (name in self._operands and type(value) in _LISTS):
            return as_data(value, what)
        if name in self._options:
            return mapped(lambda leaf: leaf.tolist() if isinstance(leaf, np.ndarray) else leaf, value)
        return mapped(lambda leaf: as_data(leaf, what) if is_array(leaf) else leaf, value)

    def _computed(self, name: str, leaf: Any) -> Any:
        return read_only(as_array(leaf, f"{self.name}: {name}")) if is_dask_array(leaf) else leaf

    def _has_rows(self, shape: Any, name: str, rows: Mapping[str, Any], leading: int) -> bool:
        """Whether an argument is a shape with the rows' first axes. What is no such shape is left to the function."""
        first, value = next(iter(rows.items()), ("", None))
        if value is None or not isinstance(shape, tuple | list) or len(shape) != value.ndim:
            return False
        if not all(isinstance(size, Integral) and not isinstance(size, bool) for size in shape[:leading]):
            return False
        if any(size != own and not math.isnan(own) for size, own in zip(shape[:leading], value.shape, strict=False)):
            raise self._other_rows(first, value, name, shape[:leading])
        return True

    def _other_rows(self, name: str, value: Any, model: str, sizes: Sequence[Any]) -> ArgumentError:
        return ArgumentError(
            f"{self.name}: {name} must have the shape ({', '.join(map(str, sizes))}, ...), "
            f"which starts as {model} does, got {tuple(value.shape)}"
        )

    def _leading(self, rows: Mapping[str, Any]) -> int:
        """How many first axes are independent."""
        if not rows:
            return 0
        (first, value), *others = rows.items()
        count = min(value.ndim, 1) if self.row_ndim is None else max(value.ndim - self.row_ndim, 0)
        for name, other in others:
            if str(tuple(other.shape[:count])) != str(tuple(value.shape[:count])):  # Dask's unknown sizes are NaN
                raise self._other_rows(name, other, f"that of {first}", value.shape[:count])
        return count
