"""Kernel records, their lookup, and the registry.json format."""

from hostrt.registry.catalog import Registry
from hostrt.registry.kernel import Buffer, Constant, Kernel, Scalar

__all__ = ["Buffer", "Constant", "Kernel", "Registry", "Scalar"]
