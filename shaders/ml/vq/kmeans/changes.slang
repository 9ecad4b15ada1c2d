// Finds the clusters that gained or lost a row. Only their sums are taken again.
import attributes;
import progress;
import storage;

struct PushConstants {
    [buffer("u32", "4")] uint progress_index;
    [buffer("i32", "rows")] uint labels_index;
    [buffer("u32", "num_codes")] uint changed_index;
    [buffer("i32", "rows")] uint result_index;
    uint rows;
    uint num_codes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 256, ROWS_PER_THREAD = 8, RECENT = 1024;

// Clusters that this workgroup has marked. Millions of stores to the same few words would wait for each other.
groupshared uint recent[RECENT];

void mark(uint code) {
    uint before;
    InterlockedExchange(recent[code % RECENT], code, before);
    if (before != code && code < push.num_codes) store_u32(storage_buffers[push.changed_index], code, 1);
}

// `result` has the labels of the iteration before, and gets these.
[kernel_name("vq_mark_changes")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(rows, 2048) * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void mark_changes(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint first = folded_group(workgroup, THREADS) * THREADS * ROWS_PER_THREAD + thread;
    uint2 labels[ROWS_PER_THREAD];  // now and before
    [ForceUnroll] for (uint step = 0; step < ROWS_PER_THREAD; step++) {
        uint row = first + step * THREADS;
        labels[step] = 0;
        if (row >= push.rows) continue;
        labels[step].x = load_u32(storage_buffers[push.labels_index], row);
        labels[step].y = load_u32(storage_buffers[push.result_index], row);
    }
    for (uint place = thread; place < RECENT; place += THREADS) recent[place] = 0xffffffff;
    GroupMemoryBarrierWithGroupSync();
    if (!is_running(storage_buffers[push.progress_index])) return;
    [ForceUnroll] for (uint step = 0; step < ROWS_PER_THREAD; step++) {
        if (labels[step].x == labels[step].y) continue;
        mark(labels[step].x);
        if (labels[step].y < push.num_codes) mark(labels[step].y);
        store_u32(storage_buffers[push.result_index], first + step * THREADS, labels[step].x);
    }
}

// `result` gets the labels, with -1 for the rows of a cluster that has not changed.
[kernel_name("vq_keep_changed")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void keep_changed(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id);
    if (row >= push.rows) return;
    uint label = load_u32(storage_buffers[push.labels_index], row);
    uint is_changed = load_u32(storage_buffers[push.changed_index], min(label, push.num_codes - 1));
    store_u32(storage_buffers[push.result_index], row, is_changed != 0 ? label : 0xffffffff);
}
