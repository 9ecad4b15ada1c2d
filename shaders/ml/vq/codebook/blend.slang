// Blends a batch's `counts` and `sums` into a Codebook's moving averages, and notes an overflow.
// A code with no rows stays where it is, and so does one that must have a length but has no direction.
import attributes;
import "../common/direction";
import scratch;
import "../common/quads";
import storage;
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "")] [shape("num_codes")] uint counts_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint sums_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codes_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint embed_sum_index;
    [buffer("f32", "")] [shape("num_codes")] uint cluster_size_index;
    [buffer("u32", "")] [shape("3 + 2 * num_codes")] uint scratch_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint new_codes_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint new_embed_sum_index;
    uint num_codes;
    uint code_dim;
    [bounds("1", "256")] uint lanes;  // threads to a code, a power of two
    float decay;
    float code_length;  // or 0 if it is free
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Only codes that had rows are moved, so their counts need no floor but against dividing by zero.
static const float EPSILON = 1e-30;
// What the roundings of a batch's sum may add up to, as a part of it.
static const float SUM_ROUNDING = 1.0 / 2097152;

float4 load(RWByteAddressBuffer matrix, uint code, uint quad) {
    return load_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0);
}

// Says whether the values are finite.
bool store(RWByteAddressBuffer matrix, uint code, uint quad, float4 values) {
    store_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0, values);
    return is_finite(values.x) && is_finite(values.y) && is_finite(values.z) && is_finite(values.w);
}

// A value that is the mean of the batch's rows but for rounding stays. In a large constant column, the roundings of the
// moving average would otherwise outweigh all the other columns.
float4 average(uint code, uint quad, float count, float size) {
    float4 before = load(storage_buffers[push.codes_index], code, quad);
    float4 sum = load(storage_buffers[push.sums_index], code, quad);
    float4 after = load(storage_buffers[push.new_embed_sum_index], code, quad) / max(size, EPSILON);
    return select(abs(sum - count * before) < SUM_ROUNDING * abs(sum), before, after);
}

[kernel_name("vq_codebook_blend")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(num_codes * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    let new_sums = storage_buffers[push.new_embed_sum_index];
    let words = storage_buffers[push.scratch_index];
    uint code = folded_index(id) / push.lanes, lane = thread % push.lanes;
    uint quads = code < push.num_codes ? quads_in(push.code_dim) : 0;
    bool fits = true;
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 past = load(storage_buffers[push.embed_sum_index], code, quad);
        float4 sum = push.decay * past + (1 - push.decay) * load(storage_buffers[push.sums_index], code, quad);
        if (!store(new_sums, code, quad, sum)) fits = false;
    }
    // Each thread reads back only the columns that it wrote.
    var direction = Direction();
    if (push.code_length > 0) direction = direction_of(new_sums, code, quads, push.code_dim, thread, push.lanes);
    if (code >= push.num_codes) return;

    float past_size = load_f32(storage_buffers[push.cluster_size_index], code);
    float count = load_f32(storage_buffers[push.counts_index], code);
    float size = push.decay * past_size + (1 - push.decay) * count;
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 values;
        if (count == 0 || direction.is_zero) values = load(storage_buffers[push.codes_index], code, quad);
        else if (push.code_length > 0) values = direction.unit(load(new_sums, code, quad)) * push.code_length;
        else values = average(code, quad, count, size);
        if (!store(storage_buffers[push.new_codes_index], code, quad, values)) fits = false;
    }
    if (lane == 0) store_blended_size(words, code, size);
    if (!(fits && is_finite(size))) words.InterlockedMax(OUTCOME * 4, OVERFLOWED);
}
