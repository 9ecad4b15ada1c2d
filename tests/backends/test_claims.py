"""Drivers' answers that cannot be taken as they are, mocked."""

import os
import sys

import numpy as np
import pytest

import hostrt
from hostrt import backends
from hostrt.backends.vulkan import features, instance
from hostrt.backends.vulkan.api import ffi, lib, struct, vk
from tests.runtime.support import Driver, mix, open_device, words

MIB = 2**20
LOCAL, HOST = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 6
INTEGRATED, DISCRETE = vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU


def with_heaps(monkeypatch, kind, local_bytes):
    """A GPU with a local heap and a shared one of 1 GiB. Gives a list that gets the bytes allocated in each."""

    def properties(physical, out):
        lib.vkGetPhysicalDeviceProperties(physical, out)
        out.deviceType = kind

    def memory(physical, out):
        out.memoryHeapCount, out.memoryHeaps[0], out.memoryHeaps[1] = 2, (local_bytes, 1), (1024 * MIB, 0)
        out.memoryTypeCount, out.memoryTypes[0], out.memoryTypes[1] = 2, (LOCAL, 0), (HOST, 1)

    def any_type(function):
        def requirements(device, resource, out):
            function(device, resource, out)
            out.memoryTypeBits = 3

        return requirements

    def allocate(device, request, *rest):
        allocated[request.memoryTypeIndex] += request.allocationSize
        request.memoryTypeIndex = 0
        return lib.vkAllocateMemory(device, request, *rest)

    allocated = [0, 0]
    driver = Driver(
        vkGetPhysicalDeviceProperties=properties,
        vkGetPhysicalDeviceMemoryProperties=memory,
        vkGetBufferMemoryRequirements=any_type(lib.vkGetBufferMemoryRequirements),
        vkGetImageMemoryRequirements=any_type(lib.vkGetImageMemoryRequirements),
        vkAllocateMemory=allocate,
    )
    for module in ("instance", "memory", "images"):
        monkeypatch.setattr(f"hostrt.backends.vulkan.{module}.lib", driver)
    return allocated


def test_an_integrated_gpu_is_not_held_to_its_small_local_heap(backend, monkeypatch):
    allocated = with_heaps(monkeypatch, INTEGRATED, 256 * MIB)
    with open_device(backend) as device:
        assert device.info.memory_bytes == 1024 * MIB
        tensors = [device.empty(98 * MIB, "u8") for _ in range(4)]
        assert mix(device.tensor(words(8))).tolist() == mix(words(8)).tolist()
        assert device.texture(np.float32([[1, 2]])).numpy().ravel().tolist() == [1, 2]
        assert allocated[0] < MIB < sum(each.nbytes for each in tensors) < allocated[1]
        with pytest.raises(hostrt.OutOfMemoryError):
            tensors += (device.empty(98 * MIB, "u8") for _ in range(7))


@pytest.mark.parametrize(("kind", "local_mib"), [(DISCRETE, 256), (INTEGRATED, 2048)])
def test_a_card_and_a_large_local_heap_keep_their_tensors(backend, monkeypatch, kind, local_mib):
    allocated = with_heaps(monkeypatch, kind, local_mib * MIB)
    with open_device(backend) as device:
        device.empty(98 * MIB, "u8")
        assert device.info.memory_bytes == local_mib * MIB
        assert allocated[1] == 0 < allocated[0]


@pytest.mark.parametrize(
    ("driver", "is_rdna3", "shapes"),
    [
        ("AMD_PROPRIETARY", False, ()),
        ("AMD_OPEN_SOURCE", False, ()),
        ("AMD_PROPRIETARY", True, ("16x16x16",)),
        ("MESA_RADV", False, ("16x16x16",)),
    ],
)
def test_matrices_that_amds_drivers_only_emulate_are_not_chosen(monkeypatch, driver, is_rdna3, shapes):
    def properties(physical, out):
        lib.vkGetPhysicalDeviceProperties2(physical, out)
        for name, (member, value) in answers.items():
            if (own := ffi.cast(f"VkPhysicalDevice{name}*", out.pNext)).sType == struct(
                f"VkPhysicalDevice{name}"
            ).sType:
                setattr(own, member, value)

    answers = {
        "DriverProperties": ("driverID", getattr(vk, f"VK_DRIVER_ID_{driver}")),
        "ShaderIntegerDotProductProperties": ("integerDotProduct4x8BitPackedMixedSignednessAccelerated", is_rdna3),
    }
    monkeypatch.setattr(features, "lib", Driver(vkGetPhysicalDeviceProperties2=properties))
    monkeypatch.setattr(instance.Adapter, "_matrix_shapes", lambda _: ("16x16x16",))
    assert backends.list_devices()[0].matrix_shapes == shapes


@pytest.mark.parametrize("has_scope", [False, True])
def test_the_memory_model_stays_off_without_its_device_scope(monkeypatch, has_scope):
    def offer(physical, out):
        lib.vkGetPhysicalDeviceFeatures2(physical, out)
        while out.sType != vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES:
            out = ffi.cast("VkPhysicalDeviceVulkan12Features*", out.pNext)
        out.vulkanMemoryModel, out.vulkanMemoryModelDeviceScope = True, has_scope

    monkeypatch.setattr(features, "lib", Driver(vkGetPhysicalDeviceFeatures2=offer))
    assert ("VulkanMemoryModel" in backends.list_devices()[0].capabilities) == has_scope


def test_moltenvk_is_told_to_heed_a_kernels_float_controls(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "platform", "darwin")
    instance.Instance().close()
    assert os.environ["MVK_CONFIG_FAST_MATH_ENABLED"] == "2"  # on demand
