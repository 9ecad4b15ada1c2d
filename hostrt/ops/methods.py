"""The operators and methods that this package adds to Tensors and Devices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.trees import downloaded, mapped
from hostrt.ops import creation, elementwise, indexing, products, reductions, selection, shapes, sorting
from hostrt.runtime import Tensor
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.spec import is_comparable

Function = Callable[..., Any]
# NumPy's name for each of Python's operators.
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_ARITHMETIC |= {"mod": "remainder", "pow": "power", "lshift": "left_shift", "rshift": "right_shift"}
_ARITHMETIC |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_COMPARISONS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_EQUALITIES = {"eq": "equal", "ne": "not_equal"}
_UNARY = {"neg": "negative", "abs": "abs", "invert": "invert"}
# What NumPy calls for an operator whose left side is one of its own.
_UFUNCS = {
    getattr(np, name): getattr(elementwise, name) for name in (_ARITHMETIC | _COMPARISONS | _EQUALITIES).values()
} | {np.matmul: products.matmul}


def _reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


def _in_place(function: Function) -> Function:
    def method(self: Tensor, other: Any) -> Tensor:
        function(self, other)
        return self

    return method


def _equality(function: Function) -> Function:
    def method(self: Tensor, other: Any) -> Any:
        if self.dtype.names and is_comparable(other):
            return getattr(np.ndarray, f"__{'eq' if function is elementwise.equal else 'ne'}__")(self.numpy(), other)
        return function(self, other) if is_comparable(other) else NotImplemented

    return method


def _not_in_place(function: Any) -> ArgumentError:
    return ArgumentError(f"NumPy's {function.__name__} cannot write to a Tensor; assign its result, as in x[...] = y")


def _array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    """`array + tensor` gives a Tensor. NumPy's other functions read the values, and compute on the host."""
    if ufunc in _UFUNCS and method == "__call__" and not options:
        return _UFUNCS[ufunc](*operands)
    if any(isinstance(each, Tensor) for each in (*options.get("out", ()), *operands[: method == "at"])):
        raise _not_in_place(ufunc)
    return getattr(ufunc, method)(*downloaded(operands), **downloaded(options))


def _array_function(self: Tensor, function: Function, _: Any, arguments: Any, options: Any) -> Any:
    if function in (np.shape, np.ndim, np.size):  # which need no values
        return function(np.broadcast_to(0, self.shape), *arguments[1:], **options)

    def read_only(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            leaf = leaf.numpy()
            leaf.flags.writeable = function not in (np.copyto, np.put, np.putmask, np.place, np.fill_diagonal)
        return leaf

    if isinstance(options.get("out"), Tensor):
        raise _not_in_place(function)
    return function(*mapped(read_only, arguments), **mapped(read_only, options))


def add_methods() -> None:
    methods: dict[str, Any] = {"__setitem__": indexing.assign, "gathered": indexing.gathered}
    methods |= {"astype": elementwise.astype, "__pos__": Tensor.copy}
    methods |= {"__divmod__": lambda x, y: (x // y, x % y), "__rdivmod__": lambda y, x: (x // y, x % y)}
    methods |= {"__array_ufunc__": _array_ufunc, "__array_function__": _array_function}
    methods |= {"__matmul__": products.matmul, "__rmatmul__": _reflected(products.matmul)}
    methods["__imatmul__"] = _in_place(products.matmul_in_place)
    methods |= {"clip": elementwise.clip, "round": elementwise.rint, "argsort": sorting.argsort}
    methods |= {"fill": lambda x, value: indexing.assign(x, ..., value), "mT": property(lambda x: x.swapaxes(-1, -2))}
    reshaping = shapes.ravel, shapes.flatten, shapes.swapaxes, shapes.squeeze
    methods |= {function.__name__: function for function in (*reductions.METHODS, *reshaping, selection.nonzero)}
    for sign, name in (_ARITHMETIC | _COMPARISONS | _UNARY).items():
        methods[f"__{sign}__"] = getattr(elementwise, name)
    for sign, name in _ARITHMETIC.items():
        methods[f"__r{sign}__"] = _reflected(getattr(elementwise, name))
        methods[f"__i{sign}__"] = _in_place(elementwise.IN_PLACE[name])
    for sign, name in _EQUALITIES.items():
        methods[f"__{sign}__"] = _equality(getattr(elementwise, name))
    for name, method in methods.items():
        setattr(Tensor, name, method)
    for function in (creation.full, creation.ones, creation.arange):
        setattr(Dispatcher, function.__name__, function)
