// Takes each row whose label has changed out of its old cluster's exact sums, and adds it to those of its new one.
// `old_labels` gets the labels. Unless `summing`, that is all that it does.
import attributes;
import exact_sums;
import progress;
import storage;
import summation;

struct PushConstants {
    [buffer("u32", "")] [shape("4")] uint progress_index;
    [buffer("f32", "")] [shape("rows, code_dim")] uint x_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("i32", "")] [shape("rows")] uint labels_index;
    [buffer("i32", "")] [shape("rows")] uint old_labels_index;
    [buffer("i32", "")] [shape("num_codes, 11, 8 * ceil_div(code_dim + 1, 8)")] uint sums_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    uint weighted;
    uint summing;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 256;
// Values whose atomics are in flight together.
static const uint BATCH = 2;

struct Transfer {
    uint row;
    uint2 clusters;  // the new one and the old
    float weight;
};

groupshared Transfer transfers[THREADS];
groupshared uint transfer_count;

void transfer(uint2 clusters[BATCH], uint columns[BATCH], float values[BATCH]) {
    let sums = ExactSums(storage_buffers[push.sums_index], push.code_dim);
    Addend addends[2 * BATCH];
    [ForceUnroll] for (uint each = 0; each < 2 * BATCH; each++) {
        uint cluster = clusters[each / 2][each % 2], bits = asuint(values[each / 2]) ^ (each << 31);
        addends[each] = sums.addend(cluster, columns[each / 2], cluster < push.num_codes ? asfloat(bits) : 0);
        sums.add_word(addends[each]);
    }
    [ForceUnroll] for (uint each = 0; each < 2 * BATCH; each++) sums.add_word(addends[each]);
    [ForceUnroll] for (uint each = 0; each < 2 * BATCH; each++) sums.finish(addends[each]);
}

void note_row(uint row, uint2 clusters) {
    float weight = 1;
    if (push.weighted != 0) weight = load_f32(storage_buffers[push.weights_index], row);
    uint place;
    InterlockedAdd(transfer_count, 1, place);
    transfers[place] = Transfer(row, clusters, weight);
}

void transfer_noted_rows(uint thread) {
    GroupMemoryBarrierWithGroupSync();
    uint width = push.code_dim + 1, count = transfer_count * width;  // with the weight as a last column
    for (uint first = thread; first < count; first += BATCH * THREADS) {
        uint2 clusters[BATCH];
        uint columns[BATCH];
        float values[BATCH];
        [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
            uint place = min(first + step * THREADS, count - 1);
            let own = transfers[place / width];
            clusters[step] = first + step * THREADS < count ? own.clusters : uint2(push.num_codes);
            columns[step] = place % width;
            uint column = min(columns[step], push.code_dim - 1);
            float value = load_f32(storage_buffers[push.x_index], own.row * push.code_dim + column);
            values[step] = column == columns[step] ? strict_multiply(value, own.weight) : own.weight;
        }
        transfer(clusters, columns, values);
    }
}

[kernel_name("vq_transfer_rows")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows)")] [work("32 * rows * code_dim")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    uint row = folded_index(id);
    if (thread == 0) transfer_count = 0;
    GroupMemoryBarrierWithGroupSync();
    if (row < push.rows) {
        uint2 clusters = uint2(
            load_u32(storage_buffers[push.labels_index], row), load_u32(storage_buffers[push.old_labels_index], row));
        if (clusters.x != clusters.y && is_running(storage_buffers[push.progress_index])) {
            store_u32(storage_buffers[push.old_labels_index], row, clusters.x);
            if (push.summing != 0) note_row(row, clusters);
        }
    }
    transfer_noted_rows(thread);
}
