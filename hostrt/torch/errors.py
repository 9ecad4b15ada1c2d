"""hostrt's ArgumentError, as the types that PyTorch raises for the same mistakes."""

from hostrt.errors import ArgumentError


class CallError(ArgumentError, RuntimeError):
    """An argument has a wrong value or shape."""


class CallTypeError(CallError, TypeError):
    """An argument has a wrong Python type."""


class CallIndexError(CallError, IndexError):
    """A tensor lacks an axis, or an index is out of range."""


class CallZeroDivisionError(CallError, ZeroDivisionError):
    """A norm's power is zero."""


class UnsupportedError(CallError, NotImplementedError):
    """There is no such derivative, or no kernel for a tensor's dtype or layout."""


def as_call_error(error: ArgumentError) -> CallError:
    return error if isinstance(error, CallError) else CallError(*error.args)
