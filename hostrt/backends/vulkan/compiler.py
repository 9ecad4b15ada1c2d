"""Compiling pipelines with Vulkan's own calls, and the driver's cache of them on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hostrt.backends.protocol import Program
from hostrt.backends.vulkan.api import NULL, Handle, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.instance import Adapter
from hostrt.files import cache_directory, write_atomically

MAX_CACHE_FILE_BYTES = 128 * 2**20
_DIGEST_BYTES = 32
_REQUIRE_FULL_SUBGROUPS = 2  # a VkPipelineShaderStageCreateFlagBits that the binding lacks

# The functions that bind a pipeline to a command buffer, and that destroy it.
Compiled = tuple[Callable[[Handle], None], Callable[[], None]]


class PipelineCompiler:
    def __init__(self, adapter: Adapter, device: Handle) -> None:
        self._adapter, self._device, self._has_compiled = adapter, device, False
        properties = adapter.properties
        identity = f"{properties.vendorID:x}-{properties.deviceID:x}-{bytes(properties.pipelineCacheUUID).hex()}"
        self._path = cache_directory() / "pipelines" / f"{identity}.bin"
        self._stored = self._read_cache()
        self._cache = create(
            "PipelineCache", device, initialDataSize=len(self._stored), pInitialData=ffi.from_buffer(self._stored)
        )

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
        request = self._device, self._cache, 1, struct("VkComputePipelineCreateInfo", stage=stage[0], layout=layout)
        try:
            pipeline = fetch("VkPipeline", lib.vkCreateComputePipelines, *request, NULL, doing="compiling a pipeline")
        finally:
            lib.vkDestroyShaderModule(self._device, module, NULL)
        self._has_compiled, bind_point = True, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        destroy = partial(lib.vkDestroyPipeline, self._device, pipeline, NULL)
        return lambda commands: lib.vkCmdBindPipeline(commands, bind_point, pipeline), destroy

    def destroy(self) -> None:
        if self._has_compiled:
            self._write_cache()
        lib.vkDestroyPipelineCache(self._device, self._cache, NULL)

    def _chooses_size(self, program: Program) -> bool:
        return bool(program.subgroup_size) and len(self._adapter.info.subgroup_sizes) > 1

    def _read_cache(self) -> bytes:
        """The stored cache, if it is intact: drivers trust what they are given."""
        try:
            stored = self._path.read_bytes()
        except OSError:
            return b""
        digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return data if hashlib.sha256(data).digest() == digest and len(data) <= MAX_CACHE_FILE_BYTES else b""

    def _write_cache(self) -> None:
        size = ffi.new("size_t*")
        if lib.vkGetPipelineCacheData(self._device, self._cache, size, NULL):
            return
        data = bytearray(size[0])
        if lib.vkGetPipelineCacheData(self._device, self._cache, size, ffi.from_buffer(data)) or data == self._stored:
            return
        with suppress(OSError):  # the cache only saves time, so a read-only home is no fault
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, hashlib.sha256(data).digest() + data)
