"""Devices, tensors, dispatch and graphs."""

from hostrt.backends.protocol import Sampler
from hostrt.runtime.debug.profile import Profile
from hostrt.runtime.device import Device, default_device
from hostrt.runtime.graph import Graph
from hostrt.runtime.tensor import Tensor
from hostrt.runtime.texture import Texture
from hostrt.runtime.variable import Variable

__all__ = ["Device", "Graph", "Profile", "Sampler", "Tensor", "Texture", "Variable", "default_device"]
