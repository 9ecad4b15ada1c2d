"""hostrt's pooling and vector quantization for PyTorch."""

import importlib.util
import sys

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("hostrt.torch needs PyTorch: run `pip install torch`", name="torch")

import torch

from hostrt.torch.conversion import convert as convert
from hostrt.torch.conversion import revert as revert
from hostrt.torch.kernels import operator as operator
from hostrt.torch.pickles import publish
from hostrt.torch.pooling import functional as functional
from hostrt.torch.pooling.functional import *  # noqa: F403
from hostrt.torch.pooling.layers import replacement
from hostrt.torch.quantize.layers import ResidualVQ as ResidualVQ
from hostrt.torch.quantize.layers import VectorQuantize as VectorQuantize
from hostrt.torch.quantize.plain import PlainQuantizer as PlainQuantizer
from hostrt.torch.quantize.plain import Quantized as Quantized

MaxPool1d = replacement(torch.nn.MaxPool1d, functional.max_pool1d)
MaxPool2d = replacement(torch.nn.MaxPool2d, functional.max_pool2d)
MaxPool3d = replacement(torch.nn.MaxPool3d, functional.max_pool3d)
AvgPool1d = replacement(torch.nn.AvgPool1d, functional.avg_pool1d)
AvgPool2d = replacement(torch.nn.AvgPool2d, functional.avg_pool2d)
AvgPool3d = replacement(torch.nn.AvgPool3d, functional.avg_pool3d)
AdaptiveMaxPool1d = replacement(torch.nn.AdaptiveMaxPool1d, functional.adaptive_max_pool1d)
AdaptiveMaxPool2d = replacement(torch.nn.AdaptiveMaxPool2d, functional.adaptive_max_pool2d)
AdaptiveMaxPool3d = replacement(torch.nn.AdaptiveMaxPool3d, functional.adaptive_max_pool3d)
AdaptiveAvgPool1d = replacement(torch.nn.AdaptiveAvgPool1d, functional.adaptive_avg_pool1d)
AdaptiveAvgPool2d = replacement(torch.nn.AdaptiveAvgPool2d, functional.adaptive_avg_pool2d)
AdaptiveAvgPool3d = replacement(torch.nn.AdaptiveAvgPool3d, functional.adaptive_avg_pool3d)
LPPool1d = replacement(torch.nn.LPPool1d, functional.lp_pool1d)
LPPool2d = replacement(torch.nn.LPPool2d, functional.lp_pool2d)
LPPool3d = replacement(torch.nn.LPPool3d, functional.lp_pool3d)
MaxUnpool1d = replacement(torch.nn.MaxUnpool1d, functional.max_unpool1d)
MaxUnpool2d = replacement(torch.nn.MaxUnpool2d, functional.max_unpool2d)
MaxUnpool3d = replacement(torch.nn.MaxUnpool3d, functional.max_unpool3d)

__all__ = ["functional"]
__all__ += [name for name, each in globals().items() if callable(each) and name not in ("publish", "replacement")]

publish(sys.modules[__name__])
