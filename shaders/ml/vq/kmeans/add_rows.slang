// Adds each row to the exact sums of its cluster, if that is among the `num_codes` from `first_code` on.
//
// A thread takes one column of a run of rows. `pairs` is what `vq_scatter_digits` wrote, so the rows of a cluster
// follow each other, and few additions need an atomic. Unless `labelled`, the runs take turns among the clusters.
import attributes;
import exact_sums;
import storage;
import summation;

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint x_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("i32", "labelled ? 2 * rows : 0")] uint pairs_index;
    [buffer("i32", "")] [shape("num_codes, 11, 8 * ceil_div(code_dim + 1, 8)")] uint sums_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    uint weighted;
    uint labelled;
    uint first_code;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// An Addend has room for the sum of a run. A batch is loaded before any of it is added, so that the latencies overlap.
static const uint RUN_ROWS = 64, BATCH = 4;

// The weighted value of a row, or past its last column the weight.
float value_of(uint row, uint column) {
    float weight = 1;
    if (push.weighted != 0) weight = load_f32(storage_buffers[push.weights_index], row);
    float value = load_f32(storage_buffers[push.x_index], row * push.code_dim + min(column, push.code_dim - 1));
    return column < push.code_dim ? strict_multiply(value, weight) : weight;
}

[kernel_name("vq_add_rows")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(ceil_div(rows, 64) * (code_dim + 1))")] [work("32 * rows * code_dim")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let sums = ExactSums(storage_buffers[push.sums_index], push.code_dim);
    uint run = folded_index(id) / (push.code_dim + 1), column = folded_index(id) % (push.code_dim + 1);
    Addend pending = {};
    for (uint first = run * RUN_ROWS; first < min((run + 1) * RUN_ROWS, push.rows); first += BATCH) {
        Addend addends[BATCH];
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint2 pair = uint2(run % push.num_codes, min(first + step, push.rows - 1));
            if (push.labelled != 0) pair = load_u32x2(storage_buffers[push.pairs_index], 2 * pair.y);
            uint cluster = pair.x - push.first_code;
            float value = value_of(min(pair.y, push.rows - 1), column);
            bool is_added = cluster < push.num_codes && first + step < push.rows;
            addends[step] = sums.addend(cluster, column, is_added ? value : 0);
        }
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) sums.gather(pending, addends[step]);
    }
    sums.finish(pending);
}
