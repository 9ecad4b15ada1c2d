"""The pooling layers of `torch.nn`, computed on a Vulkan device."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
import torch.nn.functional as F  # noqa: F401 - which TorchScript looks up here, for PyTorch's own `forward`
from torch import Tensor, nn

from hostrt.errors import ArgumentError
from hostrt.torch.errors import UnsupportedError
from hostrt.torch.library import is_tracing
from hostrt.torch.pooling import functional

Theirs = TypeVar("Theirs", bound=nn.Module)

# hostrt's layer for each of PyTorch's.
REPLACEMENTS: dict[type, type[nn.Module]] = {}
_UNPOOLS = nn.MaxUnpool1d, nn.MaxUnpool2d, nn.MaxUnpool3d


class _Layer(nn.Module):
    """Calls a function with the attributes that PyTorch's layer, the other base class, has set.

    A layer that `convert` made leaves to PyTorch's whatever hostrt refuses, so that its model still runs.
    """

    _function: ClassVar[Callable[..., Any]]
    _original: ClassVar[Callable[..., Any]]
    is_converted = False

    def __prepare_scriptable__(self) -> Self:
        if not self.is_converted:
            raise UnsupportedError(f"{type(self).__name__}: it cannot be scripted; trace or export the model instead")
        return self

    def _call(self, given: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """`given` are the arguments of `forward`, and `arguments` those of the function."""
        if not self.is_converted:
            return type(self)._function(*arguments)
        if _is_for_hostrt(given[0]):
            try:
                return self._in_original_order(given[0], type(self)._function(*arguments))
            except ArgumentError:
                if is_beyond_pytorch(self):
                    raise
        return type(self)._original(self, *given)

    def _in_original_order(self, input: Tensor, results: Any) -> Any:
        """With the strides that PyTorch's layer gives, so that the model's calls of `view` still work."""
        if is_tracing() or input.is_contiguous():
            return results
        is_last = self._keeps_channels_last(input, isinstance(results, tuple))

        def ordered(result: Tensor) -> Tensor:
            return result.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else result.contiguous()

        return tuple(map(ordered, results)) if isinstance(results, tuple) else ordered(results)

    def _keeps_channels_last(self, input: Tensor, has_indices: bool) -> bool:
        rank = int(type(self)._function.__name__[-2])
        strides = [input.stride(axis) for axis in (0, *range(2, input.dim()), 1)]
        if input.dim() != rank + 2 or not all(strides[at] >= strides[at + 1] > 0 for at in range(rank + 1)):
            return False
        if isinstance(self, nn.MaxPool1d):
            return has_indices or not input.is_cpu or (input.requires_grad and torch.is_grad_enabled())
        if rank == 3:
            return isinstance(self, nn.MaxPool3d)
        return (rank == 2 and input.is_cpu) or not isinstance(self, _UNPOOLS)


def replacement(theirs: type[Theirs], function: Callable[..., Any]) -> type[Theirs]:
    """hostrt's subclass of one of PyTorch's layers."""
    attributes = [name for name in signature(function).parameters if name in signature(theirs).parameters]

    def pool(self: Any, input: Tensor) -> Any:
        return self._call([input], [input, *[getattr(self, name) for name in attributes]])

    def unpool(self: Any, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._call([input, indices, output_size], [input, indices, *window, output_size])

    forward = unpool if issubclass(theirs, _UNPOOLS) else pool
    # `inspect` follows this, so the signature is PyTorch's, and so is the source that TorchScript compiles.
    vars(forward)["__wrapped__"] = theirs.forward
    members = {"forward": forward, "_function": staticmethod(function), "_original": theirs.forward}
    REPLACEMENTS[theirs] = type(theirs.__name__, (_Layer, theirs), members)
    return cast(type[Theirs], REPLACEMENTS[theirs])


def is_beyond_pytorch(layer: nn.Module) -> bool:
    """Whether it has a padding that only hostrt takes."""
    padding: object = getattr(layer, "padding", 0)
    if isinstance(padding, tuple | list):
        is_pair = type(layer).__name__.endswith("1d") and len(padding) == 2
        return is_pair or any(isinstance(each, tuple | list) for each in padding)
    return isinstance(padding, str)


def _is_for_hostrt(input: Any) -> bool:
    """Not so for a subclass such as DTensor, ONNX or a CUDA graph, which know only PyTorch's operators."""
    if not isinstance(input, Tensor) or hasattr(type(input), "__tensor_flatten__"):
        return False
    if input.dtype not in functional.FLOATS:  # PyTorch 2.6 cannot compile the refusal
        return False
    if torch.compiler.is_compiling() or is_tracing():
        return not torch.onnx.is_in_onnx_export()
    is_plain = type(input).__torch_dispatch__ is Tensor.__torch_dispatch__ and not any(getattr(input, "names", ()))
    return is_plain and not (input.is_cuda and torch.cuda.is_current_stream_capturing())
