"""`hostrt.nn` as `torch.ops.hostrt`, each with a fake kernel and a gradient.

One operator serves all ranks: the length of its size arguments says which. Indices are int32.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hostrt import nn
from hostrt.nn.geometry import fixed_axes
from hostrt.torch.crossing import to_array, to_tensor

ops = torch.ops.hostrt

# `padding` has one number or two for each axis, and is unused if `padding_mode` is not empty.
_WINDOW = "int[] kernel_size, int[] stride, int[] padding, str padding_mode, int[] dilation, bool ceil_mode"
_DIVISOR = "bool count_include_pad, int? divisor_override"
_NORM = "float norm_type, int[] kernel_size, int[] stride, bool ceil_mode"
_UNPOOLING = "int[] kernel_size, int[] stride, int[] padding, SymInt[]? output_size"
_CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}

Sizes = Sequence[int]
# Given an operator's arguments and its result, the tensors that its gradient needs.
Keep = Callable[[Sequence[Any], Any], Sequence[Tensor]]


def _other_tensors(arguments: Sequence[Any], _: Any) -> list[Tensor]:
    return [each for each in arguments[1:] if isinstance(each, Tensor)]


def _define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradient: Callable[..., Tensor] | None = None,
    keep: Keep = _other_tensors,
) -> None:
    """Register an operator that is differentiable in its first argument.

    `gradient` gets the result's gradient, that argument's shape, the kept tensors, and the other arguments.
    """
    name, _, signature = schema.partition("(")
    operator = torch.library.custom_op(f"hostrt::{name}", run, mutates_args=(), schema=f"({signature}")
    operator.register_fake(fake)

    def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*keep(inputs, output))
        ctx.shape, ctx.others = list(inputs[0].shape), len(inputs) - 1
        ctx.options = [each for each in inputs if not isinstance(each, Tensor)]

    def backward(ctx: Any, result_gradient: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        assert gradient
        return gradient(result_gradient, ctx.shape, *ctx.saved_tensors, *ctx.options), *[None] * ctx.others

    if gradient:
        operator.register_autograd(backward, setup_context=remember)


def _memory_format(like: Tensor, rank: int) -> torch.memory_format:
    """A result is channels-last if the first argument is. Fake and real kernels must agree on it."""
    order = _CHANNELS_LAST.get(rank)
    if order and like.dim() == rank + 2 and not like.is_contiguous() and like.is_contiguous(memory_format=order):
        return order
    return torch.contiguous_format


def _call(pattern: str, rank: int, first: Tensor, /, *arguments: Any, **options: Any) -> Any:
    arrays = [to_array(each) if isinstance(each, Tensor) else each for each in (first, *arguments)]
    results, order = getattr(nn, pattern.format(rank))(*arrays, **options), _memory_format(first, rank)
    if isinstance(results, tuple):
        return tuple(to_tensor(each, first.device).contiguous(memory_format=order) for each in results)
    return to_tensor(results, first.device).contiguous(memory_format=order)


def _blank(like: Tensor, spatial: Sizes, dtype: torch.dtype | None = None) -> Tensor:
    shape, order = (*like.shape[: -len(spatial)], *spatial), _memory_format(like, len(spatial))
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=order)


def _window(
    kernel: Sizes, stride: Sizes, padding: Sizes, mode: str, dilation: Sizes, ceil_mode: bool
) -> dict[str, Any]:
    sides = padding if len(padding) == len(kernel) else list(zip(padding[::2], padding[1::2], strict=True))
    return {
        "kernel_size": kernel,
        "stride": stride,
        "padding": mode or sides,
        "dilation": dilation,
        "ceil_mode": ceil_mode,
    }


def _pooled_size(name: str, x: Tensor, *window: Any) -> list[int]:
    rank = len(window[0])
    return [axis.outputs for axis in fixed_axes(f"{name}{rank}d", x.shape[-rank:], **_window(*window))]


def _define_maximum(name: str, sizes: str, options: Callable[..., dict[str, Any]], size: Callable[..., Sizes]) -> None:
    """Without `with_indices`, the second result is empty, and a gradient has to find them again."""

    def run(x: Tensor, with_indices: bool, *arguments: Any) -> Any:
        found = _call(name + "{}d", len(arguments[0]), x, **options(*arguments), return_indices=with_indices)
        return found if with_indices else (found, x.new_empty(0, dtype=torch.int32))

    def fake(x: Tensor, with_indices: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
        spatial = size(x, *arguments)
        indices = _blank(x, spatial, torch.int32) if with_indices else x.new_empty(0, dtype=torch.int32)
        return _blank(x, spatial), indices

    def gradient(result_gradient: Tensor, shape: Sizes, kept: Tensor, with_indices: bool, *arguments: Any) -> Any:
        indices = kept if with_indices else getattr(ops, name)(kept.detach(), True, *arguments)[1]
        return getattr(ops, f"{name}_backward")(result_gradient, indices, shape, *arguments)

    def run_backward(result_gradient: Tensor, indices: Tensor, shape: Sizes, *arguments: Any) -> Any:
        window = options(*arguments) if name == "max_pool" else {}
        return _call(name + "{}d_backward", len(arguments[0]), result_gradient, shape, indices, **window)

    _define(
        f"{name}(Tensor x, bool with_indices, {sizes}) -> (Tensor, Tensor)",
        run,
        fake,
        gradient,
        keep=lambda arguments, results: [results[1] if arguments[1] else arguments[0]],
    )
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


_define_maximum("max_pool", _WINDOW, _window, lambda x, *window: _pooled_size("max_pool", x, *window))
_define_maximum("adaptive_max_pool", "SymInt[] output_size", lambda size: {"output_size": size}, lambda _, size: size)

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
    lambda x, size: _call("adaptive_avg_pool{}d", len(size), x, size),
    _blank,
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
    lambda x, norm, kernel, *others: _call("lp_pool{}d", len(kernel), x, norm, kernel, *others),
    lambda x, _, kernel, stride, ceil_mode: _blank(
        x, _pooled_size("lp_pool", x, kernel, stride, [0] * len(kernel), "", 1, ceil_mode)
    ),
    lambda gradient, _, x, *options: ops.lp_pool_backward(gradient, x, *options),
    keep=lambda arguments, _: arguments[:1],
)
_define(
    f"lp_pool_backward(Tensor gradient, Tensor x, {_NORM}) -> Tensor",
    lambda gradient, x, norm, kernel, *others: _call(
        "lp_pool{}d_backward", len(kernel), gradient, x, norm, kernel, *others
    ),
    lambda gradient, x, _, kernel, *others: _blank(gradient, x.shape[-len(kernel) :]),
)
_define(
    f"max_unpool(Tensor x, Tensor indices, {_UNPOOLING}) -> Tensor",
    lambda x, indices, kernel, *others: _call("max_unpool{}d", len(kernel), x, indices, kernel, *others),
    lambda x, _, kernel, stride, padding, size: _blank(x, size or _unpooled_size(x, kernel, stride, padding)),
    lambda gradient, _, indices, kernel, *others: ops.max_unpool_backward(gradient, indices, len(kernel)),
)
_define(
    "max_unpool_backward(Tensor gradient, Tensor indices, int rank) -> Tensor",
    lambda gradient, indices, rank: _call("max_unpool{}d_backward", rank, gradient, indices),
    lambda gradient, indices, rank: _blank(gradient, indices.shape[-rank:]),
)
