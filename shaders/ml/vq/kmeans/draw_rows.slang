// Gives each row a random priority, which depends on its place in the whole data and not on how that is split.
// The highest are a draw without replacement, in proportion to weight * cost^power. It is 0 where that product is.
import attributes;
import "../common/hashing";
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("rows")] uint costs_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "")] [shape("rows")] [overwrites] uint priorities_index;
    uint rows;
    uint weighted;
    uint first_row_low;
    uint first_row_high;
    uint seed_low;
    uint seed_high;
    float power;  // at most 2
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// A priority is a logarithm, since the product may not fit a float. This keeps it positive.
static const float LOG_OFFSET = 400;

// Of the nearest normal float.
float logarithm(uint bits) { return log2(asfloat(clamp(bits, 0x00800000, 0x7f7fffff))); }

[kernel_name("vq_draw_rows")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id), weight = asuint(1.0);
    if (row >= push.rows) return;
    if (push.weighted != 0) weight = load_u32(storage_buffers[push.weights_index], row) & 0x7fffffff;
    uint cost = load_u32(storage_buffers[push.costs_index], row);
    uint low = push.first_row_low + row;
    uint high = push.first_row_high + uint(low < row);
    float variate = exponential(scrambled(scrambled(low + push.seed_low) ^ scrambled(high + push.seed_high)));
    float priority = LOG_OFFSET + logarithm(weight) + push.power * logarithm(cost) - log2(variate);
    store_f32(storage_buffers[push.priorities_index], row, weight != 0 && cost != 0 ? priority : 0);
}
