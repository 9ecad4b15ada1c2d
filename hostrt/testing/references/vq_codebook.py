"""Plain references for the kernels that pick rows, and that step a `Codebook`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def picks(matrix: Array, priorities: Array, wanted: int, most: int, barred: Array | None = None) -> Array:
    best: dict[tuple[float, ...], int] = {}
    for row in np.argsort(-priorities, kind="stable"):
        if len(best) >= min(wanted, most) or not priorities[row] > 0:
            break
        best.setdefault(tuple(matrix[row].tolist()), int(row))
    refused = set() if barred is None else set(map(tuple, barred.tolist()))
    found = [-1 if values in refused else row for values, row in best.items()]
    return np.array(found + [-1] * (most - len(found)), np.int32)
