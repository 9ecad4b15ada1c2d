"""Changing a model's layers between PyTorch's and hostrt's."""

from typing import TypeVar

from torch import nn

from hostrt.torch.errors import CallTypeError, UnsupportedError
from hostrt.torch.pooling.layers import REPLACEMENTS, is_beyond_pytorch
from hostrt.torch.quantize.layers import ResidualVQ, VectorQuantize
from hostrt.torch.quantize.plain import PlainQuantizer

Model = TypeVar("Model", bound=nn.Module)


def convert(model: Model) -> Model:
    """Make the model's pooling layers hostrt's, and its reverted quantizers, in place, and return it.

    The layers keep their settings and hooks. A subclass of one of them is left alone, and so is a call of
    `torch.nn.functional`. A converted pooling layer runs PyTorch's own for these calls:

    - those with a dtype other than float32, float16 and bfloat16, such as float64 or uint8;
    - those with a quantized or mkldnn tensor, or a subclass such as DTensor;
    - those with an argument or a size that hostrt refuses;
    - those within `jit.script`, an export to ONNX, or the capture of a CUDA graph.
    """
    for _, layer in _layers("convert", model):
        if type(layer) is PlainQuantizer:
            layer.__class__ = VectorQuantize if layer.num_stages is None else ResidualVQ
        elif type(layer) in REPLACEMENTS:
            # By the `__module__` that a layer shows, `torch.fx` takes it as a leaf and keeps its hooks untraced.
            vars(layer).update(is_converted=True, __module__=layer.__module__)
            layer.__class__ = REPLACEMENTS[type(layer)]
    return model


def revert(model: Model) -> Model:
    """Make hostrt's layers in the model plain PyTorch, in place, and return it. Their `state_dict`s stay as they are.

    A quantizer becomes a `PlainQuantizer`, which searches in float32. Only an optimizer can move its codes, so it
    refuses a call in training mode unless they are frozen, or learnable and already initialized.

    A layer with a padding that PyTorch lacks cannot be reverted, and nor can your own subclass of a layer. If one layer
    cannot be reverted, none is.
    """
    originals: dict[type, type] = {ours: theirs for theirs, ours in REPLACEMENTS.items()}
    originals |= {VectorQuantize: PlainQuantizer, ResidualVQ: PlainQuantizer}
    layers = [(name, each) for name, each in _layers("revert", model) if isinstance(each, tuple(originals))]
    for name, layer in layers:
        what, padding = f"revert: {name or 'the model'}", getattr(layer, "padding", 0)
        if type(layer) not in originals:
            raise UnsupportedError(f"{what} is a {type(layer).__name__}, a subclass of hostrt's with no plain form")
        if is_beyond_pytorch(layer):
            raise UnsupportedError(f"{what} has the padding {padding!r}, which PyTorch's layer lacks")
    for _, layer in layers:
        layer.__class__ = originals[type(layer)]
        for name in ("is_converted", "__module__"):
            vars(layer).pop(name, None)
    return model


def _layers(function: str, model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise CallTypeError(f"{function}: model must be a torch.nn.Module, got {type(model).__name__}")
    return list(model.named_modules())
