// Ends one of Lloyd's iterations in each subspace whose word of `stopped` is zero, with a workgroup for each.
//
// It moves the codes to the means of their rows, gives `sizes` the weight of those, and counts the iteration.
// A subspace stops once its codes' squared shifts add up to at most its tolerance, or once a code has no rows.
import attributes;
import "../common/group_size";
import "../common/quads";
import "../kmeans/exact_sums";
import storage;
import workgroup;

struct PushConstants {
    [buffer("i32", "")] [shape("parts * num_codes, 11, 8 * ceil_div(code_dim + 1, 8)")] uint sums_index;
    [buffer("f32", "")] [shape("parts")] uint tolerances_index;
    [buffer("f32", "")] [shape("parts, num_codes, code_dim")] uint codebooks_index;
    [buffer("f32", "")] [shape("parts, num_codes")] uint sizes_index;
    [buffer("u32", "")] [shape("parts")] uint stopped_index;
    [buffer("u32", "")] [shape("parts")] uint iterations_index;
    uint parts;
    uint num_codes;
    uint code_dim;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// The first word of a sum counts 2^-166, which no float holds, so this takes two steps.
float value_of(Totals total) {
    float root = exp2(float(16 * total.word.x - 83));
    return total.value.high.x * root * root;
}

[kernel_name("vq_move_subspace_codes")] [domain("ml")] [status("internal")]
[grid("parts * 256")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    let sums = ExactSums(storage_buffers[push.sums_index], push.code_dim);
    let codebooks = storage_buffers[push.codebooks_index];
    uint part = group.x;
    if (load_u32(storage_buffers[push.stopped_index], part) != 0) return;
    AllMemoryBarrierWithGroupSync();  // every thread has read that word before it changes
    bool aligned = push.code_dim % 4 == 0;
    float2 totals = 0;  // the squared shifts, and the codes without rows
    for (uint code = part * push.num_codes + thread; code < (part + 1) * push.num_codes; code += GROUP_SIZE) {
        let weight = sums.weight(code);
        float size = value_of(weight);
        store_f32(storage_buffers[push.sizes_index], code, size);
        totals.y += size > 0 ? 0 : 1;
        for (uint quad = 0; quad < quads_in(push.code_dim) && size > 0; quad++) {
            float4 mean = sums.mean(code, 4 * quad, weight);
            float4 shift = mean - load_quad(codebooks, code, quad, push.code_dim, aligned);
            store_quad(codebooks, code, quad, push.code_dim, aligned, mean);
            totals.x += dot(shift, shift);
        }
    }
    totals = workgroup_sum<GROUP_SIZE>(totals, thread);
    if (thread != 0) return;
    bool stops = totals.y > 0 || totals.x <= load_f32(storage_buffers[push.tolerances_index], part);
    store_u32(storage_buffers[push.stopped_index], part, uint(stops));
    store_u32(storage_buffers[push.iterations_index], part, load_u32(storage_buffers[push.iterations_index], part) + 1);
}
