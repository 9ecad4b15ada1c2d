"""Swirls a photo: textures, a sampler, and a kernel from text. Needs Pillow, and scikit-image for its photo."""

import argparse

import numpy as np
from PIL import Image, ImageOps

import hostrt

SWIRL = hostrt.kernel("""
import attributes;

[shape("height, width")] Texture2D<float4> photo;
[shape("height, width")] [format("rgba8")] RWTexture2D<float4> result;
SamplerState sampling;

[grid("width, height")] [shader("compute")] [numthreads(8, 8, 1)]
void swirl(uint3 id : SV_DispatchThreadID, uniform uint width, uniform uint height, uniform float turns) {
    if (id.x >= width || id.y >= height) return;
    float2 size = float2(width, height), offset = id.xy + 0.5 - size / 2;
    float nearness = saturate(1 - 2 * length(offset) / min(size.x, size.y));
    float angle = 2 * float.getPi() * turns * nearness * nearness;
    float2 source = mul(float2x2(cos(angle), -sin(angle), sin(angle), cos(angle)), offset);
    result[id.xy] = photo.SampleLevel(sampling, source / size + 0.5, 0);
}
""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="default: NASA's portrait of Eileen Collins, from scikit-image")
    parser.add_argument("-o", "--output", default="swirl.png")
    parser.add_argument("--turns", type=float, default=0.5)
    options = parser.parse_args()

    if options.photo:
        photo = np.asarray(ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB"))
    else:
        from skimage.data import astronaut

        photo = astronaut()
    result = SWIRL(photo=photo, sampling=hostrt.default_device().sampler("linear", "mirror"), turns=options.turns)
    Image.fromarray(result[..., :3]).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
