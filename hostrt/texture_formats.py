"""The formats of textures, under GLSL's names for them."""

from typing import NamedTuple

# SPIR-V's Image Format enumerants, by their numbers.
SPIRV_FORMATS = (
    *("", "rgba32f", "rgba16f", "r32f", "rgba8", "rgba8_snorm", "rg32f", "rg16f", "r11f_g11f_b10f", "r16f"),
    *("rgba16", "rgb10_a2", "rg16", "rg8", "r16", "r8", "rgba16_snorm", "rg16_snorm", "rg8_snorm", "r16_snorm"),
    *("r8_snorm", "rgba32i", "rgba16i", "rgba8i", "r32i", "rg32i", "rg16i", "rg8i", "r16i", "r8i"),
    *("rgba32ui", "rgba16ui", "rgba8ui", "r32ui", "rgb10_a2ui", "rg32ui", "rg16ui", "rg8ui", "r16ui", "r8ui"),
)
# For each ending of a name: Vulkan's word for it, its kind of dtype, what a kernel sees, and its widths in bits.
_ENCODINGS = {
    "": ("UNORM", "u", "f32", (8, 16)),
    "f": ("SFLOAT", "f", "f32", (16, 32)),
    "ui": ("UINT", "u", "u32", (8, 16, 32)),
    "i": ("SINT", "i", "i32", (8, 16, 32)),
    "_snorm": ("SNORM", "i", "f32", (8, 16)),
}


class Format(NamedTuple):
    dtype: str  # of a channel in memory
    channels: int
    seen_as: str  # f32, u32 or i32
    vulkan: str  # the name of its VkFormat


# Of those with one dtype and number of channels, the first is an array's default.
FORMATS = {
    f"{letters}{bits}{ending}": Format(
        f"{kind}{bits}", len(letters), seen_as, f"VK_FORMAT_{''.join(f'{c}{bits}' for c in letters.upper())}_{encoding}"
    )
    for ending, (encoding, kind, seen_as, widths) in _ENCODINGS.items()
    for bits in widths
    for letters in ("r", "rg", "rgba")
} | {"rgba8_srgb": Format("u8", 4, "f32", "VK_FORMAT_R8G8B8A8_SRGB")}


def default_format(dtype: str, channels: int, seen_as: str | None = None) -> str | None:
    """The format for channels of this dtype. Three are stored as four."""
    wanted = (dtype, 4 if channels == 3 else channels)
    return next(
        (name for name, each in FORMATS.items() if each[:2] == wanted and seen_as in (None, each.seen_as)), None
    )
