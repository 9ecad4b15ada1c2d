"""Making an operator's 1d, 2d and 3d forms from one definition."""

from collections.abc import Callable
from typing import Any

from hostrt.operators import operator

Function = Callable[..., Any]


def for_each_rank(define: Callable[[str, int], Function], *rows: str) -> list[Function]:
    """`define(name, rank)` gives the function to trace. Each plane of the arguments named by `rows` is pooled alone."""
    operators = []
    for rank in (1, 2, 3):
        function = define(name := define.__name__.replace("pool", f"pool{rank}d"), rank)
        function.__name__ = function.__qualname__ = name
        shapes = function.__annotations__.keys() & {"input_shape"}
        operators.append(operator(rows=rows, row_ndim=rank, shapes=tuple(shapes), channels_last=True)(function))
        operators[-1].__module__ = "hostrt.nn"
    return operators
