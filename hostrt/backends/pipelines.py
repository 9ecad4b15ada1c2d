"""Compute pipelines, one per program, and the driver's cache of them on disk."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from hostrt.backends.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.instance import Adapter
from hostrt.backends.protocol import Program
from hostrt.files import cache_directory, write_atomically

MAX_PIPELINES = 1024
MAX_CACHE_FILE_BYTES = 128 * 2**20
_DIGEST_BYTES = 32


class Pipeline:
    """A pipeline and the layouts that go with it."""

    __slots__ = ("handle", "layout", "recordings", "set_layout")

    def __init__(self, handle: Handle, set_layout: Handle, layout: Handle) -> None:
        self.handle, self.set_layout, self.layout = handle, set_layout, layout
        self.recordings = 0  # while a recording holds it, it is not evicted


class Pipelines:
    """Makes pipelines on demand, and drops the least recently used beyond MAX_PIPELINES."""

    def __init__(self, device: Handle, adapter: Adapter, wait_idle: Callable[[], None]) -> None:
        self._device, self._adapter, self._wait_idle = device, adapter, wait_idle
        self._pipelines: OrderedDict[Program, Pipeline] = OrderedDict()
        self._layouts: dict[tuple[int, int], tuple[Handle, Handle]] = {}
        self.created = 0
        properties = adapter.properties
        identity = f"{properties.vendorID:x}-{properties.deviceID:x}-{bytes(properties.pipelineCacheUUID).hex()}"
        self._path = cache_directory() / "pipelines" / f"{identity}.bin"
        self._stored = self._read_cache()
        self._cache = create(
            "PipelineCache", device, initialDataSize=len(self._stored), pInitialData=ffi.from_buffer(self._stored)
        )

    def __len__(self) -> int:
        return len(self._pipelines)

    def get(self, program: Program) -> Pipeline:
        pipeline = self._pipelines.get(program)
        if pipeline is None:
            if len(self._pipelines) >= MAX_PIPELINES:
                self._evict()
            pipeline = self._pipelines[program] = self._create(program)
            self.created += 1
        else:
            self._pipelines.move_to_end(program)
        return pipeline

    def destroy(self) -> None:
        if self.created:
            self._write_cache()
        for pipeline in self._pipelines.values():
            lib.vkDestroyPipeline(self._device, pipeline.handle, NULL)
        for set_layout, layout in self._layouts.values():
            lib.vkDestroyPipelineLayout(self._device, layout, NULL)
            lib.vkDestroyDescriptorSetLayout(self._device, set_layout, NULL)
        lib.vkDestroyPipelineCache(self._device, self._cache, NULL)

    def _evict(self) -> None:
        self._wait_idle()
        unpinned = [program for program, pipeline in self._pipelines.items() if not pipeline.recordings]
        for program in unpinned[: MAX_PIPELINES // 4]:
            lib.vkDestroyPipeline(self._device, self._pipelines.pop(program).handle, NULL)

    def _layout(self, bindings: int, push_size: int) -> tuple[Handle, Handle]:
        if (bindings, push_size) not in self._layouts:
            stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
            entries = [(binding, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, stage) for binding in range(bindings)]
            set_layout = create(
                "DescriptorSetLayout",
                self._device,
                bindingCount=bindings,
                pBindings=ffi.new("VkDescriptorSetLayoutBinding[]", entries),
            )
            self._layouts[bindings, push_size] = (
                set_layout,
                create(
                    "PipelineLayout",
                    self._device,
                    setLayoutCount=1,
                    pSetLayouts=ffi.new("VkDescriptorSetLayout[]", [set_layout]),
                    pushConstantRangeCount=int(push_size > 0),
                    pPushConstantRanges=ffi.new("VkPushConstantRange*", (stage, 0, push_size)),
                ),
            )
        return self._layouts[bindings, push_size]

    def _create(self, program: Program) -> Pipeline:
        set_layout, layout = self._layout(program.bindings, program.push_size)
        count = len(program.constants) // 4
        entries = ffi.new("VkSpecializationMapEntry[]", [(index, 4 * index, 4) for index in range(count)])
        data, name = ffi.from_buffer(program.constants), ffi.new("char[]", b"main")
        specialization = ffi.new("VkSpecializationInfo*", (count, entries, len(program.constants), data))
        stage = struct(
            "VkPipelineShaderStageCreateInfo",
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            pName=name,
            pSpecializationInfo=specialization,
        )
        size = struct(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=program.subgroup_size or 0
        )
        if program.subgroup_size and len(self._adapter.info.subgroup_sizes) > 1:
            stage.pNext = size
        stage.module = create(
            "ShaderModule",
            self._device,
            codeSize=len(program.spirv),
            pCode=ffi.from_buffer("uint32_t[]", program.spirv),
        )
        handle = ffi.new("VkPipeline*")
        request = struct("VkComputePipelineCreateInfo", stage=stage[0], layout=layout)
        result = lib.vkCreateComputePipelines(self._device, self._cache, 1, request, NULL, handle)
        lib.vkDestroyShaderModule(self._device, stage.module, NULL)
        check(result, "compiling a pipeline")
        return Pipeline(handle[0], set_layout, layout)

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
