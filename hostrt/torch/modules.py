"""The pooling layers of `torch.nn`, computed on a Vulkan device."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

from torch import Tensor, nn

from hostrt.torch import functional
from hostrt.torch.errors import UnsupportedError

# hostrt's layer for each of PyTorch's.
REPLACEMENTS: dict[type, type[nn.Module]] = {}
_MAX = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
_AVERAGE = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")
_ADAPTIVE_MAX, _ADAPTIVE_AVERAGE = ("output_size", "return_indices"), ("output_size",)
_NORM = ("norm_type", "kernel_size", "stride", "ceil_mode")


class _Layer(nn.Module):
    """Calls a function with the attributes that PyTorch's layer, the other base class, has set."""

    _function: ClassVar[Callable[..., Any]]
    _attributes: ClassVar[Sequence[str]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, attributes: Sequence[str] = ()) -> None:
        if function:
            cls._function, cls._attributes = staticmethod(function), attributes
            REPLACEMENTS[cls.__bases__[1]] = cls

    def __prepare_scriptable__(self) -> NoReturn:
        raise UnsupportedError(f"{type(self).__name__}: it cannot be scripted; trace or export the model instead")


class _Pool(_Layer):
    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, *[getattr(self, name) for name in self._attributes])


class _Unpool(_Layer):
    def forward(self, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        return type(self)._function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxPool1d(_Pool, nn.MaxPool1d, function=functional.max_pool1d, attributes=_MAX): ...


class MaxPool2d(_Pool, nn.MaxPool2d, function=functional.max_pool2d, attributes=_MAX): ...


class MaxPool3d(_Pool, nn.MaxPool3d, function=functional.max_pool3d, attributes=_MAX): ...


class AvgPool1d(_Pool, nn.AvgPool1d, function=functional.avg_pool1d, attributes=_AVERAGE[:-1]): ...


class AvgPool2d(_Pool, nn.AvgPool2d, function=functional.avg_pool2d, attributes=_AVERAGE): ...


class AvgPool3d(_Pool, nn.AvgPool3d, function=functional.avg_pool3d, attributes=_AVERAGE): ...


class AdaptiveMaxPool1d(
    _Pool, nn.AdaptiveMaxPool1d, function=functional.adaptive_max_pool1d, attributes=_ADAPTIVE_MAX
): ...


class AdaptiveMaxPool2d(
    _Pool, nn.AdaptiveMaxPool2d, function=functional.adaptive_max_pool2d, attributes=_ADAPTIVE_MAX
): ...


class AdaptiveMaxPool3d(
    _Pool, nn.AdaptiveMaxPool3d, function=functional.adaptive_max_pool3d, attributes=_ADAPTIVE_MAX
): ...


class AdaptiveAvgPool1d(
    _Pool, nn.AdaptiveAvgPool1d, function=functional.adaptive_avg_pool1d, attributes=_ADAPTIVE_AVERAGE
): ...


class AdaptiveAvgPool2d(
    _Pool, nn.AdaptiveAvgPool2d, function=functional.adaptive_avg_pool2d, attributes=_ADAPTIVE_AVERAGE
): ...


class AdaptiveAvgPool3d(
    _Pool, nn.AdaptiveAvgPool3d, function=functional.adaptive_avg_pool3d, attributes=_ADAPTIVE_AVERAGE
): ...


class LPPool1d(_Pool, nn.LPPool1d, function=functional.lp_pool1d, attributes=_NORM): ...


class LPPool2d(_Pool, nn.LPPool2d, function=functional.lp_pool2d, attributes=_NORM): ...


class LPPool3d(_Pool, nn.LPPool3d, function=functional.lp_pool3d, attributes=_NORM): ...


class MaxUnpool1d(_Unpool, nn.MaxUnpool1d, function=functional.max_unpool1d): ...


class MaxUnpool2d(_Unpool, nn.MaxUnpool2d, function=functional.max_unpool2d): ...


class MaxUnpool3d(_Unpool, nn.MaxUnpool3d, function=functional.max_unpool3d): ...
