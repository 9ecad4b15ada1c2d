// Fits a layer's moving averages to its codes.
//
// A code that its running sum does not imply was set from outside, and the next step would undo that. So its sum is
// fitted to it, and if it moved far, it starts again with at least `weight`. Before the first step that holds for all.
import attributes;
import "../common/quads";
import "../nearest/double_float";
import storage;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codes_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint embed_sum_index;
    [buffer("f32", "")] [shape("num_codes")] uint cluster_size_index;
    [buffer("i64", "")] [shape("num_codes")] uint ages_index;
    [buffer("i64", "1")] uint steps_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint new_embed_sum_index;
    [buffer("f32", "")] [shape("num_codes")] [overwrites] uint new_cluster_size_index;
    [buffer("i64", "")] [shape("num_codes")] [overwrites] uint new_ages_index;
    uint num_codes;
    uint code_dim;
    [bounds("1", "256")] uint lanes;  // threads to a code, a power of two
    uint has_fixed_length;            // so that a sum implies only its code's direction
    float weight;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// A running sum implies its code but for ROUNDING. A code that moved by over REPLACED of its length is a new one.
static const float ROUNDING = 1e-4, SUBNORMAL = 1e-25, REPLACED = 0.25;

float4 load(RWByteAddressBuffer matrix, uint code, uint quad) {
    return load_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0);
}

[kernel_name("vq_codebook_follow")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(num_codes * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    let codes = storage_buffers[push.codes_index];
    let sums = storage_buffers[push.embed_sum_index];
    bool is_own = folded_index(id) / push.lanes < push.num_codes;
    uint code = min(folded_index(id) / push.lanes, push.num_codes - 1), lane = thread % push.lanes;
    uint quads = is_own ? quads_in(push.code_dim) : 0;
    float size = load_f32(storage_buffers[push.cluster_size_index], code);

    // Each is divided by the total of its magnitudes before it is squared.
    float2 totals = 0, squares = 0;
    for (uint quad = lane; quad < quads; quad += push.lanes)
        totals += float2(dot(abs(load(sums, code, quad)), 1), dot(abs(load(codes, code, quad)), 1));
    totals = max(sum_over_lanes<GROUP_SIZE>(float4(totals, 0, 0), thread, push.lanes).xy, SUBNORMAL);
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 sum = load(sums, code, quad) / totals.x, value = load(codes, code, quad) / totals.y;
        squares += float2(dot(sum, sum), dot(value, value));
    }
    float2 lengths = totals * sqrt(sum_over_lanes<GROUP_SIZE>(float4(squares, 0, 0), thread, push.lanes).xy);
    float scale = push.has_fixed_length != 0 ? lengths.x / max(lengths.y, SUBNORMAL) : size;

    float3 gaps = 0;  // how many values are off, and the squared lengths of the gap and of the implied sum
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 implied = scale * load(codes, code, quad), gap = load(sums, code, quad) - implied;
        bool is_off = !is_finite(dot(abs(gap), 0.25)) || any(abs(gap) > ROUNDING * abs(implied) + SUBNORMAL);
        float unit = totals.x + scale * totals.y;
        gaps += float3(float(is_off), dot(gap / unit, gap / unit), dot(implied / unit, implied / unit));
    }
    gaps = sum_over_lanes<GROUP_SIZE>(float4(gaps, 0), thread, push.lanes).xyz;

    uint2 steps = load_u32x2(storage_buffers[push.steps_index], 0);
    bool is_first = all(steps == 0), is_set = is_first || gaps.x > 0;
    bool is_new = is_first || (is_set && gaps.y > REPLACED * REPLACED * gaps.z);
    if (is_new) size = is_first ? push.weight : max(size, push.weight);
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 sum = is_set ? size * load(codes, code, quad) : load(sums, code, quad);
        store_quad(storage_buffers[push.new_embed_sum_index], code, quad, push.code_dim, push.code_dim % 4 == 0, sum);
    }
    if (!is_own || lane != 0) return;
    uint2 age = is_new ? uint2(0) : load_u32x2(storage_buffers[push.ages_index], 2 * code);
    store_f32(storage_buffers[push.new_cluster_size_index], code, size);
    store_u32x2(storage_buffers[push.new_ages_index], 2 * code, age);
}
