"""SPIR-V whose pointers are chosen, kept and moved at run time."""

import pytest

import hostrt
from tests.environments import ROOT
from tests.spirv_tools import assemble, assert_valid


@pytest.mark.parametrize("checked", [False, "strict"])
def test_variable_pointers_need_no_feature_and_are_guarded(checked):
    kernel = hostrt.kernel(assemble(ROOT / "tests" / "kernels" / "variable_pointers.spvasm", "1.4"))
    assert_valid(kernel, kernel.spirv)
    assert kernel.capabilities == ()
    with hostrt.Device("vulkan", checked=checked) as dev:
        left, right = dev.tensor([0, 1, 2, 3, 4], "u32"), dev.tensor([0, 5, 6, 7], "u32")
        dev.dispatch(kernel, 2, left=left, right=right)
        assert (left.tolist(), right.tolist()) == ([3, 2, 4, 6, 4], [3, 10, 12, 14])
        dev.dispatch(kernel, 2, left=left, right=dev.zeros(3, "u32"))
        with pytest.raises(hostrt.OutOfBoundsError, match=r"thread \(1, 0, 0\) reads right\[3\]"):
            dev.wait()
