// The squared distance, or the dot product, of each row of `left` with the same row of `right`. Both hold finite
// float64 values, which are read by their bits. Each result is two floats and the exponent that scales their sum.
import attributes;
import double_float;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("rows, code_dim, 2")] uint left_index;
    [buffer("u32", "")] [shape("rows, code_dim, 2")] uint right_index;
    [buffer("u32", "")] [shape("rows, 4")] [overwrites] uint result_index;
    uint rows;
    uint code_dim;
    uint is_product;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

int exponent_in(uint2 bits) { return max(int(bits.y >> 20 & 0x7ff), 1) - 1023; }

// Three floats that add up to the value over 2^exponent, exactly unless it is far smaller than that.
float4 parts(uint2 bits, int exponent) {
    uint leading = (bits.y & 0xfffff) | ((bits.y & 0x7ff00000) != 0 ? 0x100000 : 0);
    int shift = exponent_in(bits) - exponent;
    float4 scales = float4(power_of_two(shift - 20), power_of_two(shift - 36), power_of_two(shift - 52), 0);
    float4 values = float4(float(leading), float(bits.x >> 16), float(bits.x & 0xffff), 0) * scales;
    return bits.y >> 31 != 0 ? flip_sign(values) : values;
}

DoubleFloat difference(uint2 left, uint2 right) {
    int exponent = max(exponent_in(left), exponent_in(right));
    Pairs each = Pairs.sum(parts(left, exponent), flip_sign(parts(right, exponent)));
    // The leading parts may cancel, so they are added first.
    Pairs two = each.plus(Pairs(each.high.yyyy, each.low.yyyy));
    return DoubleFloat.of(two.plus(Pairs(each.high.zzzz, each.low.zzzz)), exponent);
}

[kernel_name("vq_float64_pairs")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id);
    if (row >= push.rows) return;
    var total = DoubleFloat.zero();
    for (uint column = 0; column < push.code_dim; column++) {
        uint word = 2 * (row * push.code_dim + column);
        uint2 left = load_u32x2(storage_buffers[push.left_index], word);
        uint2 right = load_u32x2(storage_buffers[push.right_index], word);
        DoubleFloat first = difference(left, push.is_product != 0 ? uint2(0) : right), second = first;
        if (push.is_product != 0) second = difference(right, uint2(0));
        total = total.plus(first.times(second));
    }
    uint4 words = uint4(asuint(total.high), asuint(total.low), asuint(total.exponent), 0);
    store_u32x4(storage_buffers[push.result_index], 4 * row, words);
}
