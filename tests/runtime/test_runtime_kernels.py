import numpy as np
import pytest

from hostrt.testing import check_kernel

# Below, at and past a vector, and past one row of a folded grid.
COUNTS = [1, 3, 4, 1023, 262_147]


@pytest.mark.parametrize("count", COUNTS)
def test_fill_words(device, count):
    check_kernel(device, "fill_words", lambda count, value: np.full(count, value), {"count": count, "value": 2**31 + 5})


@pytest.mark.parametrize("count", COUNTS)
def test_copy_words(device, count):
    source = np.random.default_rng(count).integers(2**32, size=count)
    check_kernel(device, "copy_words", lambda source: source, {"source": source, "count": count})


def test_narrow_indices(device):
    def reference(source):
        return np.where((source >= -(2**31)) & (source < 2**31), source, -1)

    source = np.array([0, -7, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**63 - 1])
    check_kernel(device, "narrow_indices", reference, {"source": source, "count": source.size})
