"""hostrt's pooling and vector quantization for PyTorch."""

import importlib.util
import sys

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("hostrt.torch needs PyTorch: run `pip install torch`", name="torch")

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
from hostrt.torch.pooling.layers import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from hostrt.torch.pooling.layers import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from hostrt.torch.pooling.layers import AdaptiveAvgPool3d as AdaptiveAvgPool3d
from hostrt.torch.pooling.layers import AdaptiveMaxPool1d as AdaptiveMaxPool1d
from hostrt.torch.pooling.layers import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from hostrt.torch.pooling.layers import AdaptiveMaxPool3d as AdaptiveMaxPool3d
from hostrt.torch.pooling.layers import AvgPool1d as AvgPool1d
from hostrt.torch.pooling.layers import AvgPool2d as AvgPool2d
from hostrt.torch.pooling.layers import AvgPool3d as AvgPool3d
from hostrt.torch.pooling.layers import LPPool1d as LPPool1d
from hostrt.torch.pooling.layers import LPPool2d as LPPool2d
from hostrt.torch.pooling.layers import LPPool3d as LPPool3d
from hostrt.torch.pooling.layers import MaxPool1d as MaxPool1d
from hostrt.torch.pooling.layers import MaxPool2d as MaxPool2d
from hostrt.torch.pooling.layers import MaxPool3d as MaxPool3d
from hostrt.torch.pooling.layers import MaxUnpool1d as MaxUnpool1d
from hostrt.torch.pooling.layers import MaxUnpool2d as MaxUnpool2d
from hostrt.torch.pooling.layers import MaxUnpool3d as MaxUnpool3d
from hostrt.torch.quantize.layers import ResidualVQ as ResidualVQ
from hostrt.torch.quantize.layers import VectorQuantize as VectorQuantize
from hostrt.torch.quantize.plain import PlainQuantizer as PlainQuantizer
from hostrt.torch.quantize.plain import Quantized as Quantized

__all__ = ["functional", *(name for name, each in globals().items() if callable(each) and each is not publish)]

publish(sys.modules[__name__])
