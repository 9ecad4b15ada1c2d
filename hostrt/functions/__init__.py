"""`hostrt.function`: plain Slang functions as operators on broadcast arrays."""

from hostrt.functions.function import Function

__all__ = ["Function"]
