"""Registering an operator with PyTorch's dispatcher, so that each of its transforms is right or is refused.

`torch.library.custom_op` takes a tangent for zero, and `torch.func.grad` refuses it. So the autograd kernel is
hostrt's own, and does what those of PyTorch's operators do. It needs a few of PyTorch's private names.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction, _SingleLevelFunction

from hostrt.errors import ArgumentError
from hostrt.torch.errors import UnsupportedError, as_call_error

ops = torch.ops.hostrt

_LIBRARY = torch.library.Library("hostrt", "FRAGMENT")
# A CUDA graph cannot replay Vulkan's work, so the compiler must leave it out. PyTorch 2.6 has no tag that says so.
_TAGS = [getattr(torch.Tag, name) for name in ("pt2_compliant_tag", "cudagraph_unsafe") if hasattr(torch.Tag, name)]
# PyTorch has one level of dual tensors. A compiled graph enters it without telling `forward_ad`.
_DUAL_LEVEL = 0


class Saved(NamedTuple):
    """What a gradient knows of its call."""

    kept: Sequence[Tensor]
    arguments: Sequence[Any]  # with each tensor's shape, as a torch.Size, in its place
    is_wanted: Sequence[bool]  # of each argument


class Rules(NamedTuple):
    """How an operator is transformed. Without a rule a derivative is an error, and `vmap` a loop."""

    # Given the arguments and the results, the tensors that the gradient needs.
    keep: Callable[[Sequence[Any], Sequence[Tensor]], Sequence[Tensor | None]] = lambda arguments, results: ()
    # Given Saved and each result's gradient, each argument's.
    gradient: Callable[..., Sequence[Tensor | None]] | None = None
    # Given the first argument's tangent, the arguments and the results, the first result's.
    tangent: Callable[[Tensor, Sequence[Any], Sequence[Tensor]], Tensor] | None = None
    # The operator in terms of others, which runs in its place wherever a derivative is wanted.
    composed: Callable[..., Any] | None = None
    # As `torch.library.register_vmap` takes it, with the operator first.
    batched: Callable[..., Any] | None = None
    # Given the arguments, those to use under autocast.
    autocast: Callable[..., Sequence[Any]] | None = None
    why_no_gradient: str = "it has no derivative"
    # Its one caller detaches every argument, so autograd can pass it by without a call of Python.
    is_detached: bool = False


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any], rules: Rules) -> Any:
    """The new operator of `torch.ops.hostrt`. Its arguments are positional, and no result may alias one."""
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=_TAGS)
    operator = getattr(ops, name).default
    implement: Any = partial(_LIBRARY.impl, name)
    implement(torch.compiler.disable(_as_kernel(operator, run)), "CompositeExplicitAutograd")
    if rules.is_detached:
        implement(torch.library.fallthrough_kernel, "Autograd")
    else:
        implement(_autograd_kernel(operator, rules), "Autograd", with_keyset=True)
    torch.library.register_fake(operator, _as_kernel(operator, fake), lib=_LIBRARY)
    torch.library.register_vmap(operator, partial(rules.batched or each_in_turn, operator), lib=_LIBRARY)
    for device, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA")) if rules.autocast else ():
        implement(partial(_under_autocast, operator, rules.autocast, device), key)
    return operator


def backward_position() -> tuple[int, int]:
    """Numbers for the backward pass that this thread is in, and for the node that it is at. Each is -1 for none."""
    node: Any = torch._C._current_autograd_node()
    return int(torch._C._current_graph_task_id()), -1 if node is None else int(node._sequence_nr())


def may_be_at_checkpoint() -> bool:
    """Whether the backward pass is at a Function that may run its forward again, as a reentrant checkpoint does."""
    node: Any = torch._C._current_autograd_node()
    return isinstance(node, BackwardCFunction) and type(node).__name__ != "CompiledFunctionBackward"


def next_node() -> int:
    """The number of the node that this thread makes next."""
    return int(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]


def is_in_function() -> bool:
    """Whether this is the forward of an autograd Function, such as a reentrant checkpoint's or a compiled graph's."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def has_saved_tensor_hooks() -> bool:
    """As there are while a non-reentrant checkpoint runs its forward again."""
    with suppress(RuntimeError), torch.autograd.graph.disable_saved_tensors_hooks("hostrt looks for hooks"):
        return False
    return True


def hold_during_backward(value: object) -> None:
    """Keep it alive until this backward pass has ended or failed."""
    torch.autograd.Variable._execution_engine.queue_callback(lambda: value)  # type: ignore[arg-type]


def is_under_no_grad() -> bool:
    """Not so in the forward of an autograd Function, such as a checkpoint's, which turns forward mode off too."""
    return not (torch.is_grad_enabled() or is_in_function())


def is_tracing() -> bool:
    """Whether `torch.jit.trace` is at work, under which sizes are tensors."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def each_in_turn(operator: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """`vmap` as a loop."""
    if not info.batch_size:
        raise UnsupportedError(f"{operator.name()}: vmap needs a batch that is not empty")
    results = []
    for at in range(info.batch_size):
        own = (each.select(axis, at) if isinstance(axis, int) else each for each, axis in zip(arguments, axes))  # noqa: B905
        results.append(operator(*own))
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def _complete(operator: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The dispatcher leaves out the last arguments if they have their defaults."""
    return (*arguments, *_defaults(operator)[len(arguments) :])


@cache
def _defaults(operator: Any) -> list[Any]:
    return [each.default_value for each in operator._schema.arguments]


def _as_kernel(operator: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        try:
            return function(*_complete(operator, arguments))
        except ArgumentError as error:
            raise as_call_error(error) from None

    return kernel


def _under_autocast(operator: Any, cast: Any, device: str, *arguments: Any) -> Any:
    with torch.autocast(device, enabled=False):
        return operator(*cast(*_complete(operator, arguments)))


def as_returned(results: Iterable[Tensor]) -> Any:
    """An operator returns its one tensor alone, and several as a tuple."""
    first, *others = results
    return (first, *others) if others else first


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def _below_autograd(operator: Any, keys: Any, arguments: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _autograd_kernel(operator: Any, rules: Rules) -> Callable[..., Any]:
    node = _backward_node(operator, rules)

    def kernel(keys: Any, *given: Any) -> Any:
        arguments = _complete(operator, given)
        floats = [each for each in arguments if isinstance(each, Tensor) and each.is_floating_point()]
        duals = [forward_ad.unpack_dual(each, level=_DUAL_LEVEL) for each in floats]
        has_tangents = [dual.tangent is not None for dual in duals]
        needs_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in floats)
        if rules.composed and (needs_gradient or any(has_tangents)):
            return rules.composed(*arguments)
        if any(has_tangents) and (rules.tangent is None or any(has_tangents[1:])):
            raise UnsupportedError(f"{operator.name()}: it has no forward-mode derivative; use reverse mode")
        primals = (duals[0].primal, *arguments[1:]) if any(has_tangents) else arguments
        if needs_gradient:
            with enable_single_level_autograd_function():
                results = node.apply((keys, arguments), *primals)
        else:
            results = _below_autograd(operator, keys, primals)
        if not (rules.tangent and any(has_tangents)):
            return results
        first, *others = results = as_tuple(results)
        first = forward_ad.make_dual(first, rules.tangent(duals[0].tangent, primals, results), level=_DUAL_LEVEL)
        return as_returned([first, *others])

    return kernel


def _backward_node(operator: Any, rules: Rules) -> Any:
    def forward(ctx: Any, call: Any, *primals: Any) -> Any:
        keys, arguments = call  # with their tangents, which a gradient's own tangent needs
        # A Function turns both modes off, but the outer transforms of `torch.func` have yet to see the call.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            results = _below_autograd(operator, keys, primals)
        ctx.save_for_backward(*rules.keep(arguments, as_tuple(results)))
        ctx.arguments = [each.shape if isinstance(each, Tensor) else each for each in arguments]
        return tuple(results) if isinstance(results, list) else results

    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if rules.gradient is None:
            raise UnsupportedError(f"{operator.name()}: {rules.why_no_gradient}")
        return None, *rules.gradient(Saved(ctx.saved_tensors, ctx.arguments, ctx.needs_input_grad[1:]), *gradients)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(operator.name().replace("::", "_"), (_SingleLevelFunction,), methods)
