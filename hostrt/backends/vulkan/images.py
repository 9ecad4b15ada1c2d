"""The images behind textures. Each has one level, and stays in the general layout, which every use allows."""

from collections.abc import Sequence

from hostrt.backends.protocol import Segment
from hostrt.backends.vulkan.api import NULL, check, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.hazards import TRANSFER
from hostrt.backends.vulkan.memory import DEVICE, Buffer, allocate_memory
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recorder import WHOLE_IMAGE
from hostrt.backends.vulkan.stream import Stream
from hostrt.texture_formats import FORMATS

_GENERAL, _COLOR = vk.VK_IMAGE_LAYOUT_GENERAL, vk.VK_IMAGE_ASPECT_COLOR_BIT
_USAGE = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT | vk.VK_IMAGE_USAGE_SAMPLED_BIT


class Image:
    """Each has an allocation of its own."""

    handle = memory = view = NULL
    nbytes = used = written = 0  # the last two are ticks, as for a Buffer

    def __init__(self, provider: Provider, stream: Stream) -> None:
        self._device, self._adapter, self._stream = provider.device, provider.adapter, stream

    def allocate(self, format_name: str, sizes: Sequence[int], held_bytes: int) -> None:
        """Make it, and fill it with zeros. `held_bytes` is what else the device holds."""
        device, adapter, number = self._device, self._adapter, getattr(vk, FORMATS[format_name].vulkan)
        self._extent, kind = (*sizes[::-1], 1)[:3], len(sizes) - 1  # which numbers the types of images and of views
        usage = _USAGE | vk.VK_IMAGE_USAGE_STORAGE_BIT * (format_name in adapter.info.writable_formats)
        shape = {"imageType": kind, "extent": self._extent, "mipLevels": 1, "arrayLayers": 1}
        self.handle = create("Image", device, format=number, samples=vk.VK_SAMPLE_COUNT_1_BIT, usage=usage, **shape)
        needs = fetch("VkMemoryRequirements", lib.vkGetImageMemoryRequirements, device, self.handle)
        adapter.require_room(needs.size, held_bytes)
        self.memory, self.nbytes = allocate_memory(device, needs, adapter.memory_types(DEVICE)), needs.size
        check(lib.vkBindImageMemory(device, self.handle, self.memory, 0), "binding memory")
        whole = {"image": self.handle, "subresourceRange": WHOLE_IMAGE}
        self.view = create("ImageView", device, viewType=kind, format=number, **whole)
        self.descriptor = NULL, self.view, _GENERAL
        recorder = self._stream.admit(Segment((), (), (0,), self.nbytes), [self], TRANSFER).recorder
        first, write = vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT
        transition = struct("VkImageMemoryBarrier", dstAccessMask=write, newLayout=_GENERAL, **whole)
        lib.vkCmdPipelineBarrier(recorder.handle, first, TRANSFER, 0, 0, NULL, 0, NULL, 1, transition)
        recorder.clear(self.handle)

    def copy(self, native: Buffer, *, to_image: bool) -> None:
        ends = (native, self) if to_image else (self, native)
        commands = self._stream.admit(Segment((), (0,), (1,), native.nbytes), ends, TRANSFER).recorder.handle
        region = ffi.new("VkBufferImageCopy*", (native.offset, 0, 0, (_COLOR, 0, 0, 1), (0, 0, 0), self._extent))
        if to_image:
            lib.vkCmdCopyBufferToImage(commands, native.slab.handle, self.handle, _GENERAL, 1, region)
        else:
            lib.vkCmdCopyImageToBuffer(commands, self.handle, _GENERAL, native.slab.handle, 1, region)

    def destroy(self) -> None:
        lib.vkDestroyImageView(self._device, self.view, NULL)
        lib.vkDestroyImage(self._device, self.handle, NULL)
        lib.vkFreeMemory(self._device, self.memory, NULL)
