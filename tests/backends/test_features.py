"""A kernel may use whatever its device offers, and is told the name of what that lacks."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import hostrt
from hostrt import khronos
from hostrt.registry.needs import unsupported_reason
from tests.environments import ROOT, newer_lavapipe, run_script, validation, validation_messages

SOURCE = ROOT / "tests" / "kernels" / "features.slang"
# Each kernel with one of its needs, and the results of its first two threads.
KERNELS = {
    "shared_wide_atomic": ("shaderSharedInt64Atomics", [8, 8]),
    "float_exchange": ("shaderBufferFloat32Atomics", [3, 3]),
    "wide_subgroup_sum": ("shaderSubgroupExtendedTypes", [1, 1]),
    "rotate": ("GroupNonUniformRotateKHR", [1, 2]),
    "reconverge": ("SPV_KHR_maximal_reconvergence", [1, 1]),
    "quad_vote": ("QuadControlKHR", [1, 1]),
    "clock": ("shaderDeviceClock", [1, 1]),
    "partition": ("GroupNonUniformPartitionedEXT", [1, 2]),
    "cooperative_vector": ("CooperativeVectorNV", [10, 42]),
    "brain_floats": ("BFloat16TypeKHR", [3, 5]),
    "eight_bit_floats": ("Float8EXT", [2, 3]),
}


def run_what_is_offered(dev):
    """Gives the kernels that ran. The others must be refused by name."""
    ran = []
    for kernel in hostrt.compile(SOURCE):
        need, expected = KERNELS[kernel.name]
        given = {"brains": [1.5, 2.5], "e4m3": [1.5, 2.5], "e5m2": [0.5, 0.5], "weights": np.float16(range(1, 17))}
        given = {name: value for name, value in given.items() if kernel.arguments[name].required}
        if lacking := [name for name in kernel.capabilities if name not in dev.info.capabilities]:
            with pytest.raises(hostrt.DeviceError, match=f"it needs the .*{lacking[0]}"):
                dev.call(kernel, **given)
        else:
            assert dev.call(kernel, **given).tolist()[:2] == expected, kernel
            ran.append(kernel.name)
        assert need in kernel.capabilities
    return ran


def test_a_kernel_runs_or_is_refused_by_name(dev):
    assert "wide_subgroup_sum" in run_what_is_offered(dev)


@pytest.mark.parametrize(("backend_name", "minor"), [("kompute", 3), ("vulkan", 2), ("vulkan", 1)])
def test_newer_features_pass_validation(backend_name, minor, tmp_path):
    """Each version of Vulkan has its own way to enable them."""
    script = f"""
        import hostrt
        from hostrt.backends.vulkan import instance
        from tests.backends.test_features import run_what_is_offered
        instance.NEWEST_VERSION = (1, {minor})
        with hostrt.Device({backend_name!r}) as dev:
            assert dev.info.vulkan_version == (1, {minor})
            print(*run_what_is_offered(dev))"""
    output = run_script(script, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert {"rotate", "reconverge", "quad_vote", "clock", "shared_wide_atomic"} <= set(output.split())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("shared_wide_atomic", "it needs the Vulkan feature shaderSharedInt64Atomics"),
        ("reconverge", "it needs the SPIR-V extension SPV_KHR_maximal_reconvergence"),
        ("partition", "it needs the SPIR-V capability GroupNonUniformPartitionedEXT"),
    ],
)
def test_each_kind_of_need_is_named(name, reason):
    info = replace(hostrt.default_device().info, capabilities=khronos.ENABLERS.keys() - {KERNELS[name][0]})
    assert unsupported_reason(hostrt.compile(SOURCE).find(name), info) == reason


def test_the_inputs_of_a_cooperative_vector_are_only_read():
    kernel = hostrt.compile(SOURCE).find("cooperative_vector")
    assert [(each.name, each.writes) for each in kernel.bound_buffers] == [("y", True), ("weights", False)]


def test_small_floats_have_their_own_dtypes(dev):
    registry = hostrt.compile(SOURCE)
    assert registry.find("brain_floats").dtype_of("brains") == ml_dtypes.bfloat16
    for name, dtype in [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)]:
        assert registry.find("eight_bit_floats").dtype_of(name) == dtype
        assert dev.tensor([1.5, -3], dtype).numpy().tolist() == [1.5, -3]
        with pytest.raises(hostrt.ArgumentError, match="do not fit"):
            dev.tensor([1e6], dtype)
        for operation in (lambda x: x + x, lambda x: x.astype("f32"), lambda x: dev.ones(2).astype(x.dtype)):
            with pytest.raises(hostrt.ArgumentError, match="only your own kernels compute on float8"):
                operation(dev.zeros(2, dtype))


def test_no_feature_that_slows_every_kernel_is_enabled():
    members = [name.lower() for each in khronos.FEATURE_STRUCTS.values() for name in each["members"]]
    assert "shaderfloat16" in members
    assert [name for name in members if "robust" in name or "capturereplay" in name] == []
