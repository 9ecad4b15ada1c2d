"""The images behind textures. Each stays in the general layout, which every use allows."""

from collections.abc import Sequence

from hostrt.backends.vulkan.api import NULL, Handle, check, create, fetch, ffi, lib, struct, vk
from hostrt.backends.vulkan.hazards import TRANSFER
from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import DEVICE, Buffer, allocate_memory
from hostrt.errors import DeviceError
from hostrt.texture_formats import FORMATS, KINDS, Form

_GENERAL, _COLOR = vk.VK_IMAGE_LAYOUT_GENERAL, vk.VK_IMAGE_ASPECT_COLOR_BIT
_TRANSFERS = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT


class Image:
    """Each has an allocation of its own."""

    handle = memory = NULL
    nbytes = used = written = 0  # the last two are ticks, as for a Buffer

    def __init__(self, device: Handle, form: Form, sizes: Sequence[int]) -> None:
        self._device, self._form, self._format = device, form, getattr(vk, FORMATS[form.format].vulkan)
        self._layers, self._sides = sizes[0] if form.is_layered else 1, sizes[form.is_layered :]
        self._whole = _COLOR, 0, form.levels, 0, self._layers  # a VkImageSubresourceRange
        self._views: dict[tuple[str, int, int], Handle] = {}

    def allocate(self, adapter: Adapter, held_bytes: int) -> None:
        """`held_bytes` is what else the device holds."""
        device, form, kind = self._device, self._form, len(self._sides) - 1
        usage = _TRANSFERS | vk.VK_IMAGE_USAGE_SAMPLED_BIT * (form.format in adapter.info.sampled_formats)
        usage |= vk.VK_IMAGE_USAGE_STORAGE_BIT * (form.format in adapter.info.writable_formats)
        flags = vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT * form.is_cube
        request = adapter.physical, self._format, kind, vk.VK_IMAGE_TILING_OPTIMAL, usage, flags
        doing = f"looking for {form.kind} textures of {form.format}"
        most = fetch("VkImageFormatProperties", lib.vkGetPhysicalDeviceImageFormatProperties, *request, doing=doing)
        if form.levels > most.maxMipLevels:
            raise DeviceError(
                f"texture: a {form.kind} one has at most {most.maxMipLevels} levels on {adapter.info.name}"
            )
        shape = {"imageType": kind, "extent": self._extent(0), "mipLevels": form.levels, "arrayLayers": self._layers}
        self.handle = create("Image", device, flags=flags, format=self._format, samples=1, usage=usage, **shape)
        needs = fetch("VkMemoryRequirements", lib.vkGetImageMemoryRequirements, device, self.handle)
        adapter.require_room(needs.size, held_bytes)
        types = adapter.tensor_types() + adapter.memory_types(DEVICE)  # any image fits one of the latter
        self.memory, self.nbytes = allocate_memory(device, needs, types), needs.size
        check(lib.vkBindImageMemory(device, self.handle, self.memory, 0), "binding memory")

    def descriptor(self, kind: str, first: int, levels: int) -> tuple[Handle, Handle, int]:
        """A VkDescriptorImageInfo for some of its levels."""
        if (key := (kind, first, levels)) not in self._views:
            part = {"viewType": list(KINDS).index(kind), "subresourceRange": (_COLOR, first, levels, 0, self._layers)}
            self._views[key] = create("ImageView", self._device, image=self.handle, format=self._format, **part)
        return NULL, self._views[key], _GENERAL

    def start(self, commands: Handle) -> None:
        """Give it its layout, and zeros."""
        first, write = vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, vk.VK_ACCESS_TRANSFER_WRITE_BIT
        whole = {"image": self.handle, "subresourceRange": self._whole}
        transition = struct("VkImageMemoryBarrier", dstAccessMask=write, newLayout=_GENERAL, **whole)
        lib.vkCmdPipelineBarrier(commands, first, TRANSFER, 0, 0, NULL, 0, NULL, 1, transition)
        self.clear(commands)

    def clear(self, commands: Handle) -> None:
        zeros, whole = ffi.new("VkClearColorValue*"), ffi.new("VkImageSubresourceRange*", self._whole)
        lib.vkCmdClearColorImage(commands, self.handle, _GENERAL, zeros, 1, whole)

    def copy(self, commands: Handle, level: int, native: Buffer, start: int, *, to_image: bool) -> None:
        part = (_COLOR, level, 0, self._layers), (0, 0, 0), self._extent(level)
        region = ffi.new("VkBufferImageCopy*", (native.offset + start, 0, 0, *part))
        if to_image:
            lib.vkCmdCopyBufferToImage(commands, native.slab.handle, self.handle, _GENERAL, 1, region)
        else:
            lib.vkCmdCopyImageToBuffer(commands, self.handle, _GENERAL, native.slab.handle, 1, region)

    def destroy(self) -> None:
        for view in self._views.values():
            lib.vkDestroyImageView(self._device, view, NULL)
        lib.vkDestroyImage(self._device, self.handle, NULL)
        lib.vkFreeMemory(self._device, self.memory, NULL)

    def _extent(self, level: int) -> tuple[int, ...]:
        """The width, height and depth."""
        return (*(max(side >> level, 1) for side in reversed(self._sides)), 1, 1)[:3]
