"""Devices, tensors, dispatch and graphs."""

from hostrt.runtime.device import Device, default_device
from hostrt.runtime.graph import Graph
from hostrt.runtime.profile import Profile
from hostrt.runtime.tensor import Tensor

__all__ = ["Device", "Graph", "Profile", "Tensor", "default_device"]
