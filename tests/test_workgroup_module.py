"""shaders/core/workgroup.slang."""

from itertools import accumulate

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


@pytest.mark.parametrize("lanes", [1, 4, 32])
def test_positions_votes_and_scans_of_any_operation(dev, lanes):
    kernel = snippet(
        """import workgroup; StructuredBuffer<int> source; RWStructuredBuffer<int> result;
        struct Latest : ICombiner<int> { static int combine(int old, int now) { return now != 0 ? now : old; } }""",
        """int term = source[lane], last; uint count;
        result[lane] = workgroup_argmin<64>(term, lane);
        result[64 + lane] = workgroup_argmax<64>(float(term), lane);
        result[128 + lane] = int(workgroup_any<64>(term > 1, lane)) + 2 * int(workgroup_any<64>(term > 2, lane));
        result[192 + lane] = int(workgroup_all<64>(term < 2, lane)) + 2 * int(workgroup_all<64>(term < 3, lane));
        result[256 + lane] = count_before<64>(term > 0, lane, count);
        result[320 + lane] = count;
        result[384 + lane] = scan_over_lanes<64, int, Latest>(term, 0, lane, lanes, last);
        result[448 + lane] = last;""",
        "uniform uint lanes",
        threads=64,
    )
    terms, result = np.random.default_rng(0).choice([-2, -1, 0, 0, 0, 1, 2], 64), dev.empty((8, 64), "i32")
    dev.dispatch(kernel, 64, source=dev.tensor(terms, "i32"), result=result, lanes=lanes)
    runs, is_kept = [[0, *run] for run in terms.reshape(-1, lanes)], terms > 0
    latest = np.array([list(accumulate(run, lambda left, right: right or left)) for run in runs])
    expected = terms.argmin(), terms.argmax(), 1, 2, is_kept.cumsum() - is_kept, is_kept.sum()
    expected += latest[:, :-1].ravel(), latest[:, -1].repeat(lanes)
    assert_array_equal(result.numpy(), np.broadcast_arrays(*expected))
