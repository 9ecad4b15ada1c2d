"""`hostrt.nn` as `torch.ops.hostrt`, each with a fake kernel, its derivatives and a rule for `vmap`.

One operator serves all ranks: the length of its size arguments says which. Indices are int32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hostrt import nn
from hostrt.errors import BufferTooLargeError
from hostrt.nn.geometry import fixed_windows
from hostrt.runtime.cuda import deliver, receive, shares
from hostrt.runtime.device import device_beside
from hostrt.torch.crossing import to_array, to_tensor
from hostrt.torch.errors import CallError
from hostrt.torch.library import Rules, Saved, as_returned, define, ops

# `padding` has one number or two for each axis, and is unused if `padding_mode` is not empty.
_WINDOW = "int[] kernel_size, int[] stride, int[] padding, str padding_mode, int[] dilation, bool ceil_mode"
_DIVISOR = "bool count_include_pad, int? divisor_override"
_NORM = "float norm_type, int[] kernel_size, int[] stride, bool ceil_mode"
_UNPOOLING = "int[] kernel_size, int[] stride, int[] padding, SymInt[]? output_size"
# In an `output_size`, for the input's own.
SAME_SIZE = -1
_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}

Sizes = Sequence[int]


def _other_tensors(arguments: Sequence[Any], _: Any) -> list[Tensor]:
    return [each for each in arguments[1:] if isinstance(each, Tensor)]


def _define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradient: Callable[..., Tensor] | None = None,
    **rules: Any,
) -> None:
    """Register an operator that is differentiable in its first argument, and by default linear in it.

    `gradient` gets the result's gradient, that argument's shape, the kept tensors, and the other arguments.
    """

    def of_first(saved: Saved, result_gradient: Tensor, *_: Any) -> list[Tensor | None]:
        assert gradient
        shape, *others = saved.arguments
        options = (each for each in others if not isinstance(each, torch.Size))
        return [gradient(result_gradient, list(shape), *saved.kept, *options), *[None] * len(others)]

    def linear(tangent: Tensor, arguments: Sequence[Any], _: Any) -> Any:
        return operator(tangent, *arguments[1:])

    names = [each.split()[-1] for each in schema.partition("(")[2].partition(")")[0].split(",")]
    usual = Rules(_other_tensors, of_first, linear, batched=partial(_as_more_planes, names))
    operator = define(schema, run, fake, usual._replace(**rules))


def _as_more_planes(names: Sequence[str], operator: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """`vmap`. Planes are pooled apart, so its axis joins the first."""
    joined, count = list(arguments), info.batch_size
    for at, (each, axis) in enumerate(zip(arguments, axes, strict=True)):
        if isinstance(each, Tensor):
            each = each.expand(count, *each.shape) if axis is None else each.movedim(axis, 0)
            joined[at], leading = each.flatten(0, 1), each.shape[:2]
        elif names[at] == "input_shape":
            joined[at] = [count * each[0], *each[1:]]
    if isinstance(results := operator(*joined), Tensor):
        return results.unflatten(0, leading), 0
    values, indices = results
    has_indices = indices.dim() > 1
    indices = indices.unflatten(0, leading) if has_indices else indices
    return (values.unflatten(0, leading), indices), (0, 0 if has_indices else None)


def _memory_format(like: Tensor, rank: int) -> torch.memory_format:
    """A result is channels-last if the first argument is. Fake and real kernels must agree on it."""
    order = _CHANNELS_LAST.get(rank)
    if order and like.dim() == rank + 2 and not like.is_contiguous() and like.is_contiguous(memory_format=order):
        return order
    return torch.contiguous_format


def _call(pattern: str, rank: int, first: Tensor, /, *arguments: Any, **options: Any) -> Any:
    given, place, order = (first, *arguments), first.device, _memory_format(first, rank)
    tensors, device, results = [each for each in given if isinstance(each, Tensor)], device_beside(place), None

    def call(operands: Iterator[Any]) -> tuple[Any, ...]:
        values = (next(operands) if isinstance(each, Tensor) else each for each in given)
        made = getattr(nn, pattern.format(rank))(*values, **options)
        return made if isinstance(made, tuple) else (made,)

    if shares(device, place):
        with suppress(BufferTooLargeError):  # arrays are streamed
            results = deliver(call(iter(receive(device, tensors, layout=None))), place)
    results = results or [to_tensor(each, place) for each in call(map(to_array, tensors))]
    return as_returned(each.contiguous(memory_format=order) for each in results)


def _blank(like: Tensor, spatial: Sizes, dtype: torch.dtype | None = None) -> Tensor:
    shape, order = (*like.shape[: -len(spatial)], *spatial), _memory_format(like, len(spatial))
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=order)


def _window(kernel: Sizes, stride: Sizes, padding: Sizes, mode: str, dilation: Sizes, ceil: bool) -> dict[str, Any]:
    sides = padding if len(padding) == len(kernel) else list(zip(padding[::2], padding[1::2], strict=True))
    return {"kernel_size": kernel, "stride": stride, "padding": mode or sides, "dilation": dilation, "ceil_mode": ceil}


def _pooled_size(name: str, x: Tensor, *window: Any) -> list[int]:
    rank = len(window[0])
    return [outputs for outputs, *_ in fixed_windows(f"{name}{rank}d", x.shape[-rank:], **_window(*window))]


def _bins(x: Tensor, size: Sizes) -> list[int]:
    return [own if wanted == SAME_SIZE else wanted for own, wanted in zip(x.shape[-len(size) :], size, strict=True)]


def _define_maximum(name: str, sizes: str, options: Callable[..., dict[str, Any]], size: Callable[..., Sizes]) -> None:
    """Without `with_indices`, the second result is empty, and a gradient has to find them again."""

    def run(x: Tensor, with_indices: bool, *arguments: Any) -> Any:
        found = _call(name + "{}d", len(arguments[0]), x, **options(x, *arguments), return_indices=with_indices)
        return found if with_indices else (found, x.new_empty(0, dtype=torch.int32))

    def fake(x: Tensor, with_indices: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
        spatial = size(x, *arguments)
        indices = _blank(x, spatial, torch.int32) if with_indices else x.new_empty(0, dtype=torch.int32)
        return _blank(x, spatial), indices

    def keep(arguments: Sequence[Any], results: Sequence[Tensor]) -> list[Tensor]:
        return [results[1] if arguments[1] else arguments[0]]

    def indices_of(kept: Tensor, with_indices: bool, *arguments: Any) -> Any:
        return kept if with_indices else getattr(ops, name)(kept.detach(), True, *arguments)[1]

    def gradient(result_gradient: Tensor, shape: Sizes, kept: Tensor, *options: Any) -> Any:
        return getattr(ops, f"{name}_backward")(result_gradient, indices_of(kept, *options), shape, *options[1:])

    def tangent(of_x: Tensor, arguments: Sequence[Any], results: Sequence[Tensor]) -> Any:
        indices = indices_of(keep(arguments, results)[0], *arguments[1:])
        return ops.max_unpool_backward(of_x, indices, len(arguments[2]))

    def run_backward(result_gradient: Tensor, indices: Tensor, shape: Sizes, *arguments: Any) -> Any:
        window = options(None, *arguments) if name == "max_pool" else {}
        return _call(name + "{}d_backward", len(arguments[0]), result_gradient, shape, indices, **window)

    schema = f"{name}(Tensor x, bool with_indices, {sizes}) -> (Tensor, Tensor)"
    _define(schema, run, fake, gradient, keep=keep, tangent=tangent)
    _define(
        f"{name}_backward(Tensor gradient, Tensor indices, SymInt[] input_shape, {sizes}) -> Tensor",
        run_backward,
        lambda gradient, _, shape, first, *others: _blank(gradient, shape[-len(first) :]),
        lambda second, _, indices, shape, first, *others: ops.max_unpool_backward(second, indices, len(first)),
    )


def _average(pattern: str, leading: Sequence[Any], count_include_pad: bool, override: int | None, *window: Any) -> Any:
    divisor = {"count_include_pad": count_include_pad, "divisor_override": override}
    return _call(pattern, len(window[0]), *leading, **divisor, **_window(*window))


def _unpooled_size(x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes) -> list[int]:
    axes = zip(x.shape[-len(kernel) :], kernel, stride, padding, strict=True)
    return [(size - 1) * step + extent - 2 * pad for size, extent, step, pad in axes]


def _unpool(x: Tensor, indices: Tensor, kernel: Sizes, *others: Any) -> Any:
    """`hostrt.nn` skips an index outside the plane, which PyTorch refuses. A window with no input has -1."""
    result = _call("max_unpool{}d", len(kernel), x, indices, kernel, *others)
    plane = math.prod(result.shape[-len(kernel) :])
    for index in map(int, indices.aminmax() if indices.numel() else ()):
        if not -1 <= index < plane:
            raise CallError(f"max_unpool{len(kernel)}d: indices must be in the output's plane of {plane}, got {index}")
    return result


def _added_at(terms: Tensor, shape: Sizes, indices: Tensor, rank: int) -> Tensor:
    """The transpose of reading each plane at its indices. Only a third derivative or a mixed second one needs it."""
    padded = terms.new_zeros(*shape[:-rank], 1 + math.prod(shape[-rank:]))
    return padded.scatter_add(-1, indices.flatten(-rank).long() + 1, terms.flatten(-rank))[..., 1:].reshape(shape)


def _norm_derivative(change: Tensor, x: Tensor, power: float, *window: Any, is_transposed: bool) -> Any:
    """That of `lp_pool` or its transpose, out of operators that have derivatives of their own."""
    kernel, stride, ceil_mode = window
    window = kernel, stride, [0] * len(kernel), "", [1] * len(kernel), ceil_mode
    if math.isinf(power):
        indices = ops.max_pool(x.detach().abs() * math.copysign(1, power), True, *window)[1]
        if is_transposed:
            return x.sign() * ops.max_pool_backward(change, indices, x.shape, *window)
        return ops.max_unpool_backward(x.sign() * change, indices, len(kernel))
    wide, taps = x.float(), math.prod(kernel)
    sums = taps * ops.avg_pool(wide**power, True, None, *window)
    outer, inner = (sums != 0) * taps * torch.where(sums == 0, 1, sums) ** (1 / power - 1), wide ** (power - 1)
    if is_transposed:
        return (inner * ops.avg_pool_backward(outer * change, x.shape, True, None, *window)).to(x.dtype)
    return (outer * ops.avg_pool(inner * change, True, None, *window)).to(x.dtype)


_define_maximum("max_pool", _WINDOW, lambda _, *window: _window(*window), partial(_pooled_size, "max_pool"))
_define_maximum("adaptive_max_pool", "SymInt[] output_size", lambda x, size: {"output_size": _bins(x, size)}, _bins)

# An average is linear, so the gradient of its backward is its forward.
_define(
    f"avg_pool(Tensor x, {_DIVISOR}, {_WINDOW}) -> Tensor",
    lambda x, *options: _average("avg_pool{}d", [x], *options),
    lambda x, _, divisor, *window: _blank(x, _pooled_size("avg_pool", x, *window)),
    lambda *arguments: ops.avg_pool_backward(*arguments),
)
_define(
    f"avg_pool_backward(Tensor gradient, SymInt[] input_shape, {_DIVISOR}, {_WINDOW}) -> Tensor",
    lambda gradient, shape, *options: _average("avg_pool{}d_backward", [gradient, shape], *options),
    lambda gradient, shape, _, divisor, kernel, *window: _blank(gradient, shape[-len(kernel) :]),
    lambda second, _, shape, *options: ops.avg_pool(second, *options),
)
_define(
    "adaptive_avg_pool(Tensor x, SymInt[] output_size) -> Tensor",
    lambda x, size: _call("adaptive_avg_pool{}d", len(size), x, _bins(x, size)),
    lambda x, size: _blank(x, _bins(x, size)),
    lambda gradient, shape, size: ops.adaptive_avg_pool_backward(gradient, shape, len(size)),
)
_define(
    "adaptive_avg_pool_backward(Tensor gradient, SymInt[] input_shape, int rank) -> Tensor",
    lambda gradient, shape, rank: _call("adaptive_avg_pool{}d_backward", rank, gradient, shape),
    lambda gradient, shape, rank: _blank(gradient, shape[-rank:]),
    lambda second, pooled_shape, _, rank: ops.adaptive_avg_pool(second, pooled_shape[-rank:]),
)
_define(
    f"lp_pool(Tensor x, {_NORM}) -> Tensor",
    lambda x, norm, *window: _call("lp_pool{}d", len(window[0]), x, norm, *window),
    lambda x, _, kernel, stride, ceil_mode: _blank(
        x, _pooled_size("lp_pool", x, kernel, stride, [0] * len(kernel), "", 1, ceil_mode)
    ),
    lambda gradient, _, x, *options: ops.lp_pool_backward(gradient, x, *options),
    keep=lambda arguments, _: arguments[:1],
    tangent=lambda tangent, arguments, _: _norm_derivative(tangent, *arguments, is_transposed=False),
)
_define(
    f"lp_pool_backward(Tensor gradient, Tensor x, {_NORM}) -> Tensor",
    lambda gradient, x, norm, *window: _call("lp_pool{}d_backward", len(window[0]), gradient, x, norm, *window),
    lambda gradient, x, _, kernel, *others: _blank(gradient, x.shape[-len(kernel) :]),
    composed=partial(_norm_derivative, is_transposed=True),
)
_define(
    f"max_unpool(Tensor x, Tensor indices, {_UNPOOLING}) -> Tensor",
    _unpool,
    lambda x, _, kernel, stride, padding, size: _blank(x, size or _unpooled_size(x, kernel, stride, padding)),
    lambda gradient, _, indices, kernel, *others: ops.max_unpool_backward(gradient, indices, len(kernel)),
)
_define(
    "max_unpool_backward(Tensor gradient, Tensor indices, int rank) -> Tensor",
    lambda gradient, indices, rank: _call("max_unpool{}d_backward", rank, gradient, indices),
    lambda gradient, indices, rank: _blank(gradient, indices.shape[-rank:]),
    _added_at,
)
