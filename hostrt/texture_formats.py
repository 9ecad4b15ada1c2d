"""The kinds of textures, and their formats under GLSL's names."""

from functools import cache
from typing import NamedTuple

# Each with the axes of its shape, in the order of VkImageViewType.
KINDS = {
    "1d": ("W",),
    "2d": ("H", "W"),
    "3d": ("D", "H", "W"),
    "cube": ("6", "W", "W"),
    "1d_array": ("layers", "W"),
    "2d_array": ("layers", "H", "W"),
    "cube_array": ("6 * cubes", "W", "W"),
}
# SPIR-V's Image Format enumerants, by their numbers.
SPIRV_FORMATS = (
    *("", "rgba32f", "rgba16f", "r32f", "rgba8", "rgba8_snorm", "rg32f", "rg16f", "r11f_g11f_b10f", "r16f"),
    *("rgba16", "rgb10_a2", "rg16", "rg8", "r16", "r8", "rgba16_snorm", "rg16_snorm", "rg8_snorm", "r16_snorm"),
    *("r8_snorm", "rgba32i", "rgba16i", "rgba8i", "r32i", "rg32i", "rg16i", "rg8i", "r16i", "r8i"),
    *("rgba32ui", "rgba16ui", "rgba8ui", "r32ui", "rgb10_a2ui", "rg32ui", "rg16ui", "rg8ui", "r16ui", "r8ui"),
    *("r64ui", "r64i"),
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
    seen_as: str  # f32, or integers of 32 or 64 bits
    vulkan: str  # the name of its VkFormat


# Of those with one dtype and number of channels, the first is an array's default.
FORMATS = {
    f"{letters}{bits}{ending}": Format(
        f"{kind}{bits}", len(letters), seen_as, f"VK_FORMAT_{''.join(f'{c}{bits}' for c in letters.upper())}_{encoding}"
    )
    for ending, (encoding, kind, seen_as, widths) in _ENCODINGS.items()
    for bits in widths
    for letters in ("r", "rg", "rgba")
} | {
    "rgba8_srgb": Format("u8", 4, "f32", "VK_FORMAT_R8G8B8A8_SRGB"),
    "r64ui": Format("u64", 1, "u64", "VK_FORMAT_R64_UINT"),
    "r64i": Format("i64", 1, "i64", "VK_FORMAT_R64_SINT"),
}
# A texel buffer that is only read may also have three channels.
TEXEL_FORMATS = FORMATS | {
    f"rgb32{ending}": Format(f"{kind}32", 3, seen_as, f"VK_FORMAT_R32G32B32_{encoding}")
    for ending, (encoding, kind, seen_as, widths) in _ENCODINGS.items()
    if 32 in widths
}


class Form(NamedTuple):
    """What a texture has besides its sizes. Its spec holds that as a text, in the place of a layout."""

    format: str
    kind: str
    levels: int = 1
    first: int = 0  # the level of its image that it starts at
    has_channel_axis: bool = False  # in the shape that it shows, even if it has one channel

    @property
    def is_layered(self) -> bool:
        """Whether its first axis has the same size in every level."""
        return self.kind not in ("1d", "2d", "3d")

    @property
    def is_cube(self) -> bool:
        return self.kind.startswith("cube")

    @property
    def layout(self) -> str:
        return f"{self.format} {self.kind} {self.levels} {self.first} {self.has_channel_axis:d}"


@cache
def form_of(layout: str) -> Form:
    format, kind, levels, first, has_channel_axis = layout.split()
    return Form(format, kind, int(levels), int(first), has_channel_axis == "1")


def kind_text(kind: str) -> str:
    """As a message names it."""
    return kind.replace("d", "D").replace("_", " ")


def default_format(dtype: str, channels: int, seen_as: str | None = None) -> str | None:
    """The format for channels of this dtype. Three are stored as four."""
    wanted = (dtype, 4 if channels == 3 else channels)
    return next(
        (name for name, each in FORMATS.items() if each[:2] == wanted and seen_as in (None, each.seen_as)), None
    )
