// Makes a texture's next level from the bytes of the one before, since a queue that only computes cannot blit.
// A texel is the mean of the area that it covers. Each thread fills one word.
import attributes;
import storage;

static const uint UNORM = 0, SNORM = 1, SFLOAT = 2, SRGB = 3, INTEGER = 4;

struct PushConstants {
    [buffer("u32", "ceil_div(sizes[0] * sizes[1] * sizes[2] * channels * bits, 32)")] uint source_index;
    [buffer("u32", "ceil_div(halved[0] * halved[1] * halved[2] * channels * bits, 32)")] uint result_index;
    uint sizes[3];  // the outermost first
    uint halved[3];  // each is half of its size, rounded down, or the same
    [bounds("1", "4")] uint channels;
    [bounds("8", "32")] uint bits;
    [bounds("0", "4")] uint encoding;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint stored_at(uint3 place, uint channel) {
    let source = storage_buffers[push.source_index];
    uint number = ((place.x * push.sizes[1] + place.y) * push.sizes[2] + place.z) * push.channels + channel;
    if (push.bits == 8) return load_u8(source, number);
    if (push.bits == 16) return load_u16(source, number);
    return load_u32(source, number);
}

float decoded(uint stored, uint encoding) {
    if (encoding == SFLOAT) return push.bits == 16 ? unpack_f16x2(stored).x : asfloat(stored);
    if (encoding == SNORM) return max(int(stored << (32 - push.bits)) >> (32 - push.bits), 1 - (1 << (push.bits - 1)));
    if (encoding == UNORM) return stored;
    float value = stored / 255.0;
    return value <= 0.04045 ? value / 12.92 : pow((value + 0.055) / 1.055, 2.4);
}

uint encoded(float value, uint encoding) {
    if (encoding == SFLOAT) return push.bits == 16 ? pack_f16x2(float2(value, 0)) : asuint(value);
    if (encoding == SRGB) value = 255 * (value <= 0.0031308 ? value * 12.92 : 1.055 * pow(value, 1 / 2.4) - 0.055);
    return uint(int(floor(value + 0.5))) & ((1 << push.bits) - 1);
}

// On an axis of odd size, a texel covers the middle one of three, and parts of the other two.
float share(uint size, uint halved, uint at, uint tap) {
    if (size == halved) return 1;
    if (size % 2 == 0) return 0.5;
    return float(tap == 0 ? halved - at : tap == 1 ? halved : at + 1) / size;
}

uint halved_number(uint3 place, uint channel, uint3 sizes, uint3 halved) {
    uint3 first = select(sizes == halved, place, 2 * place), taps = select(sizes == halved, uint3(1), 2 + sizes % 2);
    if (push.encoding == INTEGER) return stored_at(first, channel);
    uint encoding = push.encoding == SRGB && channel == 3 ? UNORM : push.encoding;
    float mean = 0;
    for (uint each = 0; each < taps.x * taps.y * taps.z; each++) {
        uint3 tap = uint3(each / taps.z / taps.y, each / taps.z % taps.y, each % taps.z);
        float weight = 1;
        for (uint axis = 0; axis < 3; axis++) weight *= share(sizes[axis], halved[axis], place[axis], tap[axis]);
        mean += weight * decoded(stored_at(first + tap, channel), encoding);
    }
    return encoded(mean, encoding);
}

[kernel_name("halve_texels")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("fold(ceil_div(halved[0] * halved[1] * halved[2] * channels * bits, 32))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint3 sizes = uint3(push.sizes[0], push.sizes[1], push.sizes[2]);
    uint3 halved = uint3(push.halved[0], push.halved[1], push.halved[2]);
    uint count = halved.x * halved.y * halved.z * push.channels, per_word = 32 / push.bits;
    uint first = folded_index(id) * per_word, word = 0;
    if (first >= count) return;
    for (uint number = first; number < min(first + per_word, count); number++) {
        uint texel = number / push.channels, row = texel / halved.z;
        uint3 place = uint3(row / halved.y, row % halved.y, texel % halved.z);
        word |= halved_number(place, number % push.channels, sizes, halved) << ((number - first) * push.bits);
    }
    store_u32(storage_buffers[push.result_index], folded_index(id), word);
}
