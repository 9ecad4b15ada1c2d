// Puts the empty clusters' centers on the rows of `matrix` that `picks` names, and lets the iterations go on.
import attributes;
import progress;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("4")] uint progress_index;
    [buffer("f32", "")] [shape("rows, code_dim")] uint matrix_index;
    [buffer("i32", "")] [shape("count")] uint picks_index;
    [buffer("u32", "count")] uint empty_clusters_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint centers_index;
    [buffer("f32", "")] [shape("num_codes + 1")] uint shifts_index;
    uint rows;
    uint count;
    uint num_codes;
    uint code_dim;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_refill_centers")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(count * code_dim)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint place = folded_index(id) / push.code_dim, column = folded_index(id) % push.code_dim;
    if (place >= push.count) return;
    uint row = load_u32(storage_buffers[push.picks_index], place);
    if (row < push.rows) {
        uint code = load_u32(storage_buffers[push.empty_clusters_index], place);
        uint value = load_u32(storage_buffers[push.matrix_index], row * push.code_dim + column);
        store_u32(storage_buffers[push.centers_index], code * push.code_dim + column, value);
    }
    if (folded_index(id) != 0) return;
    let progress = storage_buffers[push.progress_index];
    store_f32(storage_buffers[push.shifts_index], push.num_codes, FAR);
    store_u32(progress, STATUS, row >= push.rows && load_u32(progress, IS_CALM) != 0 ? SETTLED : RUNNING);
}
