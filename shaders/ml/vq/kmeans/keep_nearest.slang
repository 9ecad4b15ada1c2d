// Keeps each row's nearest candidate and its squared distance, given the nearest of a further batch of candidates.
// The batch's labels count from `first_label`, and the first batch overwrites what was kept.
import attributes;
import storage;

struct PushConstants {
    [buffer("f32", "")] [shape("rows")] uint batch_costs_index;
    [buffer("i32", "")] [shape("rows")] uint batch_labels_index;
    [buffer("f32", "")] [shape("rows")] uint costs_index;
    [buffer("i32", "")] [shape("rows")] uint labels_index;
    uint rows;
    uint first_label;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_keep_nearest")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id);
    if (row >= push.rows) return;
    uint cost = load_u32(storage_buffers[push.batch_costs_index], row);
    if (push.first_label > 0 && cost >= load_u32(storage_buffers[push.costs_index], row)) return;
    store_u32(storage_buffers[push.costs_index], row, cost);
    uint label = push.first_label + load_u32(storage_buffers[push.batch_labels_index], row);
    store_u32(storage_buffers[push.labels_index], row, label);
}
