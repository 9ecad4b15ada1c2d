"""Compiling pipelines with Vulkan's own calls, and keeping the driver's code for each on disk.

Each pipeline has a cache of its own. MoltenVK compiles all that a cache holds when it is loaded, and refuses the whole
if one shader fails. Processes that shared one file would also overwrite each other's work.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hostrt import cache
from hostrt.backends.protocol import Program
from hostrt.backends.vulkan.api import NULL, Handle, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.instance import Adapter
from hostrt.errors import DeviceError
from hostrt.files import write_atomically

_DIGEST_BYTES = _CACHE_HEADER_BYTES = 32
_REQUIRE_FULL_SUBGROUPS = 2  # a VkPipelineShaderStageCreateFlagBits that the binding lacks

# The functions that bind a pipeline to a command buffer, and that destroy it.
Compiled = tuple[Callable[[Handle], None], Callable[[], None]]


class PipelineCompiler:
    def __init__(self, adapter: Adapter, device: Handle) -> None:
        self._adapter, self._device, properties = adapter, device, adapter.properties
        self._driver = properties.vendorID, properties.deviceID, bytes(properties.pipelineCacheUUID)

    def fixes_subgroups(self, program: Program) -> bool:
        """Whether the pipeline must ask for a subgroup size, or for full subgroups."""
        return program.has_full_subgroups or self._chooses_size(program)

    def compile(self, program: Program, layout: Handle) -> Compiled:
        ranges = program.constant_ranges
        entries = ffi.new("VkSpecializationMapEntry[]", [(number, *each) for number, each in enumerate(ranges)])
        data, name = ffi.from_buffer(program.constants), ffi.new("char[]", b"main")
        specialization = ffi.new("VkSpecializationInfo*", (len(ranges), entries, len(program.constants), data))
        code = ffi.from_buffer("uint32_t[]", program.spirv)
        module = create("ShaderModule", self._device, codeSize=len(program.spirv), pCode=code)
        size = struct(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=program.subgroup_size or 0
        )
        stage = struct(
            "VkPipelineShaderStageCreateInfo",
            pNext=size if self._chooses_size(program) else NULL,
            flags=_REQUIRE_FULL_SUBGROUPS * program.has_full_subgroups,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=name,
            pSpecializationInfo=specialization,
        )
        try:
            pipeline = self._cached(program, struct("VkComputePipelineCreateInfo", stage=stage[0], layout=layout))
        finally:
            lib.vkDestroyShaderModule(self._device, module, NULL)
        bind_point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        destroy = partial(lib.vkDestroyPipeline, self._device, pipeline, NULL)
        return lambda commands: lib.vkCmdBindPipeline(commands, bind_point, pipeline), destroy

    def _chooses_size(self, program: Program) -> bool:
        return bool(program.subgroup_size) and len(self._adapter.info.subgroup_sizes) > 1

    def _cached(self, program: Program, request: Handle) -> Handle:
        key = program.spirv + repr((self._driver, program._replace(spirv=b""))).encode()
        path = cache.entry("pipelines", hashlib.sha256(key).hexdigest())
        if stored := _read(path):
            with suppress(DeviceError):
                return self._create(request, stored, path)
        return self._create(request, b"", path)

    def _create(self, request: Handle, stored: bytes, path: Path) -> Handle:
        device = self._device
        own = create("PipelineCache", device, initialDataSize=len(stored), pInitialData=ffi.from_buffer(stored))
        try:
            arguments = device, own, 1, request, NULL
            pipeline = fetch("VkPipeline", lib.vkCreateComputePipelines, *arguments, doing="compiling a pipeline")
            if not stored:
                self._write(own, path)
            return pipeline
        finally:
            lib.vkDestroyPipelineCache(device, own, NULL)

    def _write(self, own: Handle, path: Path) -> None:
        size = ffi.new("size_t*")
        if lib.vkGetPipelineCacheData(self._device, own, size, NULL) or size[0] <= _CACHE_HEADER_BYTES:
            return
        data = bytearray(size[0])
        if lib.vkGetPipelineCacheData(self._device, own, size, ffi.from_buffer(data)):
            return
        del data[size[0] :]
        with suppress(OSError):  # the cache only saves time, so a read-only home is no fault
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, hashlib.sha256(data).digest() + data)
            cache.trim(path)


def _read(path: Path) -> bytes:
    """A stored cache, if it is intact: drivers trust what they are given."""
    try:
        stored = path.read_bytes()
    except OSError:
        return b""
    digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else b""
