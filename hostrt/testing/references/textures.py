"""A texture's smaller levels, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def area_means(values: NDArray[Any], sizes: Sequence[int]) -> NDArray[np.float64]:
    """Shrink the first axes to these sizes. Each value becomes the mean of the area that it covers."""
    means = values.astype(np.float64)
    for axis, size in enumerate(sizes):
        parts = np.split(np.repeat(means, size, axis), size, axis)
        means = np.stack([part.mean(axis) for part in parts], axis)
    return means
