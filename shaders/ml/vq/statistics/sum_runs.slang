// Adds up rows that are sorted by code. A thread takes four columns of a run of 64 rows, so the work
// is even however the rows are shared among the codes.
//
// `pairs` is what `vq_scatter_digits` wrote. For each code that has rows, `spans` gets its first place
// in `partial_sums` and `partial_counts`, and one past its last. `spans` starts as zeros.
import attributes;
import "../common/quads";
import storage;
import tally;

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint latent_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("i32", "")] [shape("ceil_div(rows, 256) * 256, 2")] uint pairs_index;
    [buffer("f32", "")] [shape("ceil_div(rows, 64) + num_codes, code_dim")] uint partial_sums_index;
    [buffer("f32", "")] [shape("ceil_div(rows, 64) + num_codes")] uint partial_counts_index;
    [buffer("u32", "")] [shape("num_codes, 2")] uint spans_index;
    uint rows;
    uint code_dim;
    uint num_codes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];
[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four
[SpecializationConstant] const bool weighted = false;

// Rows loaded before any is added, so that their latencies overlap.
static const uint BATCH = 8;

uint code_at(uint position) {
    return position < push.rows ? load_u32(storage_buffers[push.pairs_index], position * 2) : push.num_codes;
}

void store_partial(Tally tally, uint run, uint code, uint quad) {
    if (code >= push.num_codes) return;
    store_quad(storage_buffers[push.partial_sums_index], run + code, quad, push.code_dim, aligned, tally.sum());
    if (quad == 0) store_f32(storage_buffers[push.partial_counts_index], run + code, tally.count());
}

void mark_first(uint run, uint code) {
    if (code < push.num_codes) store_u32(storage_buffers[push.spans_index], code * 2, run + code);
}

void mark_last(uint run, uint code) {
    if (code < push.num_codes) store_u32(storage_buffers[push.spans_index], code * 2 + 1, run + code + 1);
}

[kernel_name("vq_sum_runs")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(ceil_div(rows, 64) * ceil_div(code_dim, 4))")]
[shader("compute")] [numthreads(128, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint run = folded_index(id) / quads_in(push.code_dim), quad = folded_index(id) % quads_in(push.code_dim);
    uint first = run * RUN_ROWS;
    if (first >= push.rows) return;
    uint code = code_at(first);
    if (code >= push.num_codes) return;  // only padding is left
    if (quad == 0 && (run == 0 || code_at(first - 1) != code)) mark_first(run, code);
    var tally = Tally();
    for (uint position = first; position < first + RUN_ROWS; position += BATCH) {
        uint2 pairs[BATCH];
        float4 values[BATCH];
        float weights[BATCH];
        [ForceUnroll] for (uint step = 0; step < BATCH; step += 2) {
            uint4 two = load_u32x4(storage_buffers[push.pairs_index], (position + step) * 2);
            pairs[step] = two.xy;
            pairs[step + 1] = two.zw;
        }
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            // Padding reads the last row, and its tally is never stored.
            uint row = min(pairs[step].y, push.rows - 1);
            values[step] = load_quad(storage_buffers[push.latent_index], row, quad, push.code_dim, aligned);
            weights[step] = 1;
            if (weighted) weights[step] = load_f32(storage_buffers[push.weights_index], row);
        }
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            if (pairs[step].x != code) {
                store_partial(tally, run, code, quad);
                if (quad == 0) {
                    mark_last(run, code);
                    mark_first(run, pairs[step].x);
                }
                code = pairs[step].x;
                tally = Tally();
            }
            if (weights[step] != 0) tally.add(values[step] * weights[step], weights[step]);
        }
    }
    store_partial(tally, run, code, quad);
    if (quad == 0 && code_at(first + RUN_ROWS) != code) mark_last(run, code);
}
