"""shaders/core/workgroup.slang."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.snippets import snippet


@pytest.mark.parametrize("size", [1, 24, 64, 100])
def test_reductions_and_scans_at_any_size(dev, size):
    kernel = snippet(
        "import workgroup; [SpecializationConstant] const uint size = 8;"
        "StructuredBuffer<int> source; RWStructuredBuffer<int> result;",
        """int term = source[id.x], total;
        result[6 * id.x] = workgroup_sum<128>(term, lane, size);
        result[6 * id.x + 1] = workgroup_min<128>(term, lane, size);
        result[6 * id.x + 2] = int(workgroup_max<128>(float(term), lane, size));
        result[6 * id.x + 3] = sum_before<128>(term, lane, total, size);
        result[6 * id.x + 4] = total;
        result[6 * id.x + 5] = sum_before<128>(2 * term, lane, total, size);""",
        threads="size",
    )
    terms, result = np.random.default_rng(size).integers(-999, 999, (2, size), "i4"), dev.empty((2, size, 6), "i32")
    dev.dispatch(kernel, 2 * size, source=dev.tensor(terms), result=result, size=size)
    total, least, most = (function(terms, axis=1, keepdims=True) for function in (np.sum, np.min, np.max))
    before = terms.cumsum(axis=1) - terms
    assert_array_equal(result.numpy(), np.stack(np.broadcast_arrays(total, least, most, before, total, 2 * before), -1))
