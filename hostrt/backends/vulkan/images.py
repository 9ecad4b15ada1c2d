"""The images behind textures. Each has one level, and stays in the general layout, which every use allows."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from hostrt.backends.protocol import Segment
from hostrt.backends.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from hostrt.backends.vulkan.hazards import TRANSFER
from hostrt.backends.vulkan.memory import DEVICE, Buffer, allocate_memory
from hostrt.backends.vulkan.provider import Provider
from hostrt.backends.vulkan.recorder import WHOLE_IMAGE
from hostrt.backends.vulkan.stream import Stream
from hostrt.errors import OutOfMemoryError, size_text
from hostrt.texture_formats import FORMATS

_GENERAL, _COLOR = vk.VK_IMAGE_LAYOUT_GENERAL, vk.VK_IMAGE_ASPECT_COLOR_BIT
_TRANSFERS = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT


class Image:
    def __init__(self, extent: tuple[int, ...]) -> None:
        self.extent = extent  # width, height and depth
        self.handle = self.memory = self.view = NULL
        self.nbytes = self.used = self.written = 0  # the last two are ticks, as for a Buffer

    @property
    def descriptor(self) -> tuple[Handle, Handle, int]:
        return NULL, self.view, _GENERAL


class Images:
    """Each image has an allocation of its own."""

    def __init__(self, provider: Provider, stream: Stream) -> None:
        self._device, self._adapter, self._stream = provider.device, provider.adapter, stream
        self._alive: set[Image] = set()
        self._released: deque[Image] = deque()
        self.release = self._released.append  # safe at any time

    def __len__(self) -> int:
        return len(self._alive)

    @property
    def reserved_bytes(self) -> int:
        return sum(image.nbytes for image in self._alive)

    def allocate(self, format_name: str, sizes: Sequence[int], buffer_bytes: int) -> Image:
        """`buffer_bytes` is what else the device holds."""
        self.collect()
        self._stream.poll()
        image = Image((*sizes[::-1], 1)[:3])
        self._alive.add(image)
        try:
            self._create(image, format_name, len(sizes) == 3, buffer_bytes)
            self._clear(image)
        except BaseException:
            self.release(image)
            raise
        return image

    def copy(self, image: Image, native: Buffer, *, to_image: bool) -> None:
        ends = (native, image) if to_image else (image, native)
        handle = self._stream.admit(Segment((), (0,), (1,), native.nbytes), ends, TRANSFER).recorder.handle
        region = ffi.new("VkBufferImageCopy*", (native.offset, 0, 0, (_COLOR, 0, 0, 1), (0, 0, 0), image.extent))
        if to_image:
            lib.vkCmdCopyBufferToImage(handle, native.slab.handle, image.handle, _GENERAL, 1, region)
        else:
            lib.vkCmdCopyImageToBuffer(handle, image.handle, _GENERAL, native.slab.handle, 1, region)

    def collect(self) -> None:
        while self._released:
            image = self._released.popleft()
            self._stream.after(partial(self._free, image), image.used)

    def destroy(self) -> None:
        for image in list(self._alive):
            self._free(image)

    def _create(self, image: Image, format_name: str, is_volume: bool, buffer_bytes: int) -> None:
        device, adapter, number = self._device, self._adapter, getattr(vk, FORMATS[format_name].vulkan)
        usage = _TRANSFERS | vk.VK_IMAGE_USAGE_SAMPLED_BIT
        image.handle = create(
            "Image",
            device,
            imageType=vk.VK_IMAGE_TYPE_3D if is_volume else vk.VK_IMAGE_TYPE_2D,
            format=number,
            extent=image.extent,
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=usage | vk.VK_IMAGE_USAGE_STORAGE_BIT * (format_name in adapter.info.writable_formats),
        )
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetImageMemoryRequirements(device, image.handle, needs)
        if needs.size > (free := adapter.free_bytes(buffer_bytes + self.reserved_bytes)):
            raise OutOfMemoryError(f"only {size_text(free)} are free")
        if len(self._alive) > (most := adapter.properties.limits.maxMemoryAllocationCount // 2):
            raise OutOfMemoryError(f"the driver's limit on allocations leaves room for {most:,} textures")
        image.memory = allocate_memory(device, needs, adapter.memory_types(DEVICE))
        image.nbytes = needs.size
        check(lib.vkBindImageMemory(device, image.handle, image.memory, 0), "binding memory")
        kind = vk.VK_IMAGE_VIEW_TYPE_3D if is_volume else vk.VK_IMAGE_VIEW_TYPE_2D
        image.view = create(
            "ImageView", device, image=image.handle, viewType=kind, format=number, subresourceRange=WHOLE_IMAGE
        )

    def _clear(self, image: Image) -> None:
        recorder = self._stream.admit(Segment((), (), (0,), image.nbytes), [image], TRANSFER).recorder
        transition = struct(
            "VkImageMemoryBarrier",
            dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            newLayout=_GENERAL,
            image=image.handle,
            subresourceRange=WHOLE_IMAGE,
        )
        lib.vkCmdPipelineBarrier(
            recorder.handle, vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, TRANSFER, 0, 0, NULL, 0, NULL, 1, transition
        )
        recorder.clear(image.handle)

    def _free(self, image: Image) -> None:
        self._alive.remove(image)
        lib.vkDestroyImageView(self._device, image.view, NULL)
        lib.vkDestroyImage(self._device, image.handle, NULL)
        lib.vkFreeMemory(self._device, image.memory, NULL)
