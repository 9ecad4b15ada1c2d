"""shaders/core/sorting.slang."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hostrt.testing.references.sorting import awkward_values
from tests.snippets import snippet


@pytest.mark.parametrize(("size", "items", "kind"), [(1, 3, "int"), (37, 2, "float")])
def test_keys_and_pairs_at_any_size(dev, size, items, kind):
    each = f"for (uint item = 0, at = id.x * {items}; item < {items}; item++, at++)"
    kernel = snippet(
        f"import sorting; StructuredBuffer<{kind}> source; RWStructuredBuffer<uint2> result;",
        f"""uint keys[{items}], values[{items}], raw[{items}];
        {each} {{ keys[item] = sort_key(source[at]); values[item] = at; raw[item] = asuint(source[at]); }}
        workgroup_sort<{size}, {items}>(keys, values, lane);
        workgroup_sort<{size}, {items}>(raw, lane, 3, 9);
        {each} result[at] = uint2(values[item], raw[item]);""",
        threads=size,
    )
    x = awkward_values(np.random.default_rng(size), (2, size * items), f"{kind}32")
    dev.dispatch(kernel, 2 * size, source=dev.tensor(x), result=(result := dev.empty((*x.shape, 2), "u32")))
    order, raw = np.moveaxis(result.numpy(), -1, 0)
    assert_array_equal(order, np.argsort(x, kind="stable") + np.array([[0], [size * items]]))
    assert_array_equal(raw, np.take_along_axis(x.view("u4"), np.argsort(x.view("u4") >> 3 & 63, kind="stable"), -1))
