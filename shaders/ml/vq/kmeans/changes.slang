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

void mark(uint code) {
    let changed = storage_buffers[push.changed_index];
    if (code < push.num_codes) {
        if (load_u32(changed, code) == 0) store_u32(changed, code, 1);
    }
}

// `result` has the labels of the iteration before, and gets these.
[kernel_name("vq_mark_changes")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void mark_changes(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id);
    if (row >= push.rows || !is_running(storage_buffers[push.progress_index])) return;
    uint label = load_u32(storage_buffers[push.labels_index], row);
    uint before = load_u32(storage_buffers[push.result_index], row);
    if (label == before) return;
    mark(label);
    mark(before);
    store_u32(storage_buffers[push.result_index], row, label);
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
