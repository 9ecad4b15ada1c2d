// Adds up each code's partial sums from `vq_sum_runs` into `sums` [num_codes, code_dim] and `counts`.
//
// A workgroup takes 32 columns of up to 32 codes. A code with few partial sums is left to its own threads,
// and the whole workgroup shares each of the others.
import attributes;
import "../common/quads";
import storage;
import tally;

struct PushConstants {
    [buffer("f32", "")] [shape("partials, code_dim")] uint partial_sums_index;
    [buffer("f32", "")] [shape("partials")] uint partial_counts_index;
    [buffer("u32", "")] [shape("num_codes, 2")] uint spans_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] [overwrites] uint sums_index;
    [buffer("f32", "")] [shape("num_codes")] [overwrites] uint counts_index;
    uint partials;
    uint code_dim;
    uint num_codes;
    [bounds("1", "32")] uint codes_per_workgroup;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];
[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four

static const uint LANES = 8, REDUCTION_GROUPS = 32;
// The more codes a workgroup has, the longer they would wait for each other if they were shared.
static const uint MAX_ALONE_PER_CODE = 2, MAX_ALONE = 16;
// Partial sums loaded before any is added, so that their latencies overlap.
static const uint BATCH = 4;

groupshared uint crowded_codes;  // a bit for each
groupshared float4 shared_sums[REDUCTION_GROUPS][LANES];
groupshared float shared_counts[REDUCTION_GROUPS][LANES];

uint2 span_of(uint code) {
    if (code >= push.num_codes) return uint2(0);
    return load_u32x2(storage_buffers[push.spans_index], code * 2);
}

Tally add_partials(uint first, uint end, uint stride, uint quad) {
    var tally = Tally();
    if (quad >= quads_in(push.code_dim)) return tally;
    for (uint start = first; start < end; start += BATCH * stride) {
        float4 sums[BATCH];
        float counts[BATCH];
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint place = min(start + step * stride, end - 1);
            sums[step] = load_quad(storage_buffers[push.partial_sums_index], place, quad, push.code_dim, aligned);
            counts[step] = load_f32(storage_buffers[push.partial_counts_index], place);
        }
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            if (start + step * stride < end) tally.add(sums[step], counts[step]);
        }
    }
    return tally;
}

void store_tally(Tally tally, uint code, uint quad) {
    if (code >= push.num_codes || quad >= quads_in(push.code_dim)) return;
    store_quad(storage_buffers[push.sums_index], code, quad, push.code_dim, aligned, tally.sum());
    if (quad == 0) store_f32(storage_buffers[push.counts_index], code, tally.count());
}

[kernel_name("vq_sum_partials")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(ceil_div(num_codes, codes_per_workgroup) * ceil_div(code_dim, 32) * 256)")]
[shader("compute")] [numthreads(LANES * REDUCTION_GROUPS, 1, 1)]
void main(uint3 id : SV_GroupID, uint thread : SV_GroupIndex) {
    uint group = folded_group(id, LANES * REDUCTION_GROUPS);
    uint groups_across = (quads_in(push.code_dim) + LANES - 1) / LANES;
    uint reduction_group = thread / LANES, lane = thread % LANES;
    uint first_code = group / groups_across * push.codes_per_workgroup, quad = group % groups_across * LANES + lane;
    uint own_code = reduction_group < push.codes_per_workgroup ? first_code + reduction_group : push.num_codes;
    uint2 own = span_of(own_code);
    bool is_crowded = own.y - own.x > max(MAX_ALONE_PER_CODE * push.codes_per_workgroup, MAX_ALONE);
    if (thread == 0) crowded_codes = 0;
    GroupMemoryBarrierWithGroupSync();
    if (is_crowded) InterlockedOr(crowded_codes, 1u << reduction_group);
    GroupMemoryBarrierWithGroupSync();
    for (uint waiting = crowded_codes; waiting != 0; waiting &= waiting - 1) {
        uint code = first_code + firstbitlow(waiting);
        uint2 span = span_of(code);
        let share = add_partials(span.x + reduction_group, span.y, REDUCTION_GROUPS, quad);
        shared_sums[reduction_group][lane] = share.sum();
        shared_counts[reduction_group][lane] = share.count();
        GroupMemoryBarrierWithGroupSync();
        if (reduction_group == 0) {
            var whole = Tally();
            for (uint other = 0; other < REDUCTION_GROUPS; other++)
                whole.add(shared_sums[other][lane], shared_counts[other][lane]);
            store_tally(whole, code, quad);
        }
        GroupMemoryBarrierWithGroupSync();
    }
    if (!is_crowded) store_tally(add_partials(own.x, own.y, 1, quad), own_code, quad);
}
