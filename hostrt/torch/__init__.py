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
from hostrt.torch.pooling.functional import adaptive_avg_pool1d as adaptive_avg_pool1d
from hostrt.torch.pooling.functional import adaptive_avg_pool2d as adaptive_avg_pool2d
from hostrt.torch.pooling.functional import adaptive_avg_pool3d as adaptive_avg_pool3d
from hostrt.torch.pooling.functional import adaptive_max_pool1d as adaptive_max_pool1d
from hostrt.torch.pooling.functional import adaptive_max_pool2d as adaptive_max_pool2d
from hostrt.torch.pooling.functional import adaptive_max_pool3d as adaptive_max_pool3d
from hostrt.torch.pooling.functional import avg_pool1d as avg_pool1d
from hostrt.torch.pooling.functional import avg_pool2d as avg_pool2d
from hostrt.torch.pooling.functional import avg_pool3d as avg_pool3d
from hostrt.torch.pooling.functional import lp_pool1d as lp_pool1d
from hostrt.torch.pooling.functional import lp_pool2d as lp_pool2d
from hostrt.torch.pooling.functional import lp_pool3d as lp_pool3d
from hostrt.torch.pooling.functional import max_pool1d as max_pool1d
from hostrt.torch.pooling.functional import max_pool2d as max_pool2d
from hostrt.torch.pooling.functional import max_pool3d as max_pool3d
from hostrt.torch.pooling.functional import max_unpool1d as max_unpool1d
from hostrt.torch.pooling.functional import max_unpool2d as max_unpool2d
from hostrt.torch.pooling.functional import max_unpool3d as max_unpool3d
from hostrt.torch.pooling.layers import replacement
from hostrt.torch.quantize.layers import ResidualVQ as ResidualVQ
from hostrt.torch.quantize.layers import VectorQuantize as VectorQuantize
from hostrt.torch.quantize.plain import PlainQuantizer as PlainQuantizer
from hostrt.torch.quantize.plain import Quantized as Quantized

MaxPool1d = replacement(torch.nn.MaxPool1d, max_pool1d)
MaxPool2d = replacement(torch.nn.MaxPool2d, max_pool2d)
MaxPool3d = replacement(torch.nn.MaxPool3d, max_pool3d)
AvgPool1d = replacement(torch.nn.AvgPool1d, avg_pool1d)
AvgPool2d = replacement(torch.nn.AvgPool2d, avg_pool2d)
AvgPool3d = replacement(torch.nn.AvgPool3d, avg_pool3d)
AdaptiveMaxPool1d = replacement(torch.nn.AdaptiveMaxPool1d, adaptive_max_pool1d)
AdaptiveMaxPool2d = replacement(torch.nn.AdaptiveMaxPool2d, adaptive_max_pool2d)
AdaptiveMaxPool3d = replacement(torch.nn.AdaptiveMaxPool3d, adaptive_max_pool3d)
AdaptiveAvgPool1d = replacement(torch.nn.AdaptiveAvgPool1d, adaptive_avg_pool1d)
AdaptiveAvgPool2d = replacement(torch.nn.AdaptiveAvgPool2d, adaptive_avg_pool2d)
AdaptiveAvgPool3d = replacement(torch.nn.AdaptiveAvgPool3d, adaptive_avg_pool3d)
LPPool1d = replacement(torch.nn.LPPool1d, lp_pool1d)
LPPool2d = replacement(torch.nn.LPPool2d, lp_pool2d)
LPPool3d = replacement(torch.nn.LPPool3d, lp_pool3d)
MaxUnpool1d = replacement(torch.nn.MaxUnpool1d, max_unpool1d)
MaxUnpool2d = replacement(torch.nn.MaxUnpool2d, max_unpool2d)
MaxUnpool3d = replacement(torch.nn.MaxUnpool3d, max_unpool3d)

__all__ = ["functional"]
__all__ += [name for name, each in globals().items() if callable(each) and name not in ("publish", "replacement")]

publish(sys.modules[__name__])
