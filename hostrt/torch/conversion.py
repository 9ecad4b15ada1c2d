"""Changing a model's layers between PyTorch's and hostrt's."""

from typing import TypeVar

from torch import nn

from hostrt.torch.errors import CallTypeError, UnsupportedError
from hostrt.torch.modules import REPLACEMENTS
from hostrt.torch.plain import PlainQuantizer
from hostrt.torch.quantize import ResidualVQ, VectorQuantize

Model = TypeVar("Model", bound=nn.Module)

_ORIGINALS: dict[type, type] = {ours: theirs for theirs, ours in REPLACEMENTS.items()}
_ORIGINALS |= {VectorQuantize: PlainQuantizer, ResidualVQ: PlainQuantizer}


def convert(model: Model) -> Model:
    """Make the model's pooling layers hostrt's, and its reverted quantizers, in place, and return it.

    The layers keep their settings and hooks. A subclass of one of them is left alone, and so is a
    call of `torch.nn.functional`.
    """
    for _, layer in _layers("convert", model):
        if type(layer) is PlainQuantizer:
            layer.__class__ = VectorQuantize if layer.num_stages is None else ResidualVQ
        elif type(layer) in REPLACEMENTS:
            layer.__class__ = REPLACEMENTS[type(layer)]
    return model


def revert(model: Model) -> Model:
    """Make hostrt's layers in the model plain PyTorch, in place, and return it. Their `state_dict`s stay as they are.

    A quantizer then searches in float32, and no longer moves or revives its codes. If a layer cannot be
    reverted, none is.
    """
    layers = [(name, each) for name, each in _layers("revert", model) if isinstance(each, tuple(_ORIGINALS))]
    for name, layer in layers:
        what, padding = f"revert: {name or 'the model'}", getattr(layer, "padding", 0)
        if type(layer) not in _ORIGINALS:
            raise UnsupportedError(f"{what} is a {type(layer).__name__}, a subclass of hostrt's with no plain form")
        if _is_beyond_pytorch(padding, type(layer).__name__.endswith("1d")):
            raise UnsupportedError(f"{what} has the padding {padding!r}, which PyTorch's layer lacks")
    for _, layer in layers:
        layer.__class__ = _ORIGINALS[type(layer)]
    return model


def _layers(function: str, model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise CallTypeError(f"{function}: model must be a torch.nn.Module, got {type(model).__name__}")
    return list(model.named_modules())


def _is_beyond_pytorch(padding: object, has_one_axis: bool) -> bool:
    if isinstance(padding, tuple | list):
        return (has_one_axis and len(padding) == 2) or any(isinstance(each, tuple | list) for each in padding)
    return isinstance(padding, str)
