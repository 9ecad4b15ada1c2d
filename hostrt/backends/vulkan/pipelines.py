"""A device's pipelines, one per program, and their layouts."""

import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from hostrt.backends.protocol import DeviceInfo, ImageBinding, Program, Sampler
from hostrt.backends.vulkan.api import NULL, Handle, create, ffi, lib, vk
from hostrt.backends.vulkan.descriptors import descriptor_types
from hostrt.backends.vulkan.provider import Provider
from hostrt.spirv.detours import add_detours
from hostrt.spirv.modes import with_modes
from hostrt.spirv.opaque_bits import hide_float_bits
from hostrt.spirv.picks import Arrays, first_bindings, realize

MAX_PIPELINES = 1024
_SOUND_LLVM = 15  # the newest that is known to leave tests of a float's bits alone
_FILTERS = {"nearest": vk.VK_FILTER_NEAREST, "linear": vk.VK_FILTER_LINEAR}  # which number the mipmap modes too
_ADDRESS_MODES = {
    "clamp": vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
    "repeat": vk.VK_SAMPLER_ADDRESS_MODE_REPEAT,
    "mirror": vk.VK_SAMPLER_ADDRESS_MODE_MIRRORED_REPEAT,
    "border": vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER,
}


@dataclass(slots=True, eq=False)
class Pipeline:
    bind: Callable[[Handle], None]
    destroy: Callable[[], None]
    set_layout: Handle
    layout: Handle
    arrays: Arrays  # those of descriptors in its layout
    recordings: int = 0  # while a recording holds it, it is not evicted


class Pipelines:
    """Makes pipelines on demand, and drops the least recently used beyond MAX_PIPELINES.

    `retire` calls a function once the work issued so far is done.
    """

    def __init__(self, provider: Provider, retire: Callable[[Callable[[], None]], None]) -> None:
        self._provider, self._device, self._retire = provider, provider.device, retire
        self._pipelines: OrderedDict[Program, Pipeline] = OrderedDict()
        self._layouts: dict[tuple[object, ...], tuple[Handle, Handle]] = {}
        self._samplers: dict[tuple[Sampler, bool], Handle] = {}
        self.created = 0

    def __len__(self) -> int:
        return len(self._pipelines)

    def get(self, program: Program) -> Pipeline:
        pipeline = self._pipelines.get(program)
        if pipeline is None:
            if len(self._pipelines) >= MAX_PIPELINES:
                self._evict()
            own = fitted(program, self._provider.adapter.info)
            set_layout, layout = self._layout(own.bindings, own.push_size, own.images, own.arrays)
            pipeline = Pipeline(*self._provider.compile(own, layout), set_layout, layout, own.arrays)
            self._pipelines[program] = pipeline
            self.created += 1
        else:
            self._pipelines.move_to_end(program)
        return pipeline

    def destroy(self) -> None:
        for pipeline in self._pipelines.values():
            pipeline.destroy()
        for set_layout, layout in self._layouts.values():
            lib.vkDestroyPipelineLayout(self._device, layout, NULL)
            lib.vkDestroyDescriptorSetLayout(self._device, set_layout, NULL)
        for sampler in self._samplers.values():
            lib.vkDestroySampler(self._device, sampler, NULL)

    def _evict(self) -> None:
        unpinned = [program for program, pipeline in self._pipelines.items() if not pipeline.recordings]
        for program in unpinned[: MAX_PIPELINES // 4]:
            self._retire(self._pipelines.pop(program).destroy)

    def _sampler(self, sampler: Sampler, has_integer_border: bool) -> Handle:
        if (key := (sampler, has_integer_border)) not in self._samplers:
            fields = dict.fromkeys(("magFilter", "minFilter", "mipmapMode"), _FILTERS[sampler.filter])
            fields |= {f"addressMode{axis}": _ADDRESS_MODES[sampler.address] for axis in "UVW"}
            if has_integer_border:
                fields["borderColor"] = vk.VK_BORDER_COLOR_INT_TRANSPARENT_BLACK
            self._samplers[key] = create("Sampler", self._device, maxLod=vk.VK_LOD_CLAMP_NONE, **fields)
        return self._samplers[key]

    def _layout(
        self, bindings: int, push_size: int, images: tuple[ImageBinding, ...], arrays: Arrays
    ) -> tuple[Handle, Handle]:
        if (key := (bindings, push_size, images, arrays)) not in self._layouts:
            stage, lengths, firsts = vk.VK_SHADER_STAGE_COMPUTE_BIT, dict(arrays), first_bindings(arrays)
            samplers = ffi.new("VkSampler[]", bindings)
            for each in images:
                samplers[each.binding] = self._sampler(each.sampler, each.has_integer_border) if each.sampler else NULL
            entries = [
                (binding, kind, lengths.get(binding, 1), stage, samplers + binding if samplers[binding] else NULL)
                for binding, kind in enumerate(descriptor_types(bindings, images))
                if firsts.get(binding, binding) == binding
            ]
            set_layout = create("DescriptorSetLayout", self._device, pBindings=entries)
            ranges = [(stage, 0, push_size)] if push_size else []
            layout = create("PipelineLayout", self._device, pSetLayouts=[set_layout], pPushConstantRanges=ranges)
            self._layouts[key] = set_layout, layout
        return self._layouts[key]


def fitted(program: Program, info: DeviceInfo) -> Program:
    """With its picks made in a way that the device has, with its guarantees, and with the rewrites that it needs."""
    spirv, arrays = realize(program.spirv, program.arrays, info.capabilities) if program.arrays else (program.spirv, ())
    llvm = re.match(r"llvmpipe \(LLVM (\d+)", info.name)
    if (llvm and int(llvm[1]) > _SOUND_LLVM) or "shaderSignedZeroInfNanPreserveFloat32" not in info.capabilities:
        spirv = hide_float_bits(spirv)
    # NVIDIA's driver rounds to nearest unasked, and if it is asked, it no longer fuses a product with a sum.
    wanted = {name for name in info.capabilities if not (info.driver.startswith("NVIDIA") and "RoundingMode" in name)}
    spirv = with_modes(spirv, wanted, program.reconvergence)
    return program._replace(spirv=add_detours(spirv) if info.name.startswith("SwiftShader") else spirv, arrays=arrays)
