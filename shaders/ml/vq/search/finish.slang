// The last pass of vq.search: writes the neighbours of `rows` queries as distances and indices, from `first_row` on.
import neighbour;
import "../nearest/vectors";
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("1, rows, k, 3")] uint neighbours_index;
    [buffer("f32", "(first_row + rows) * k")] [shape("all_rows, k")] uint distances_index;
    [buffer("i32", "(first_row + rows) * k")] [shape("all_rows, k")] uint indices_index;
    uint first_row;
    uint rows;
    uint all_rows;
    uint k;
    uint metric;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_search_finish")] [domain("ml")] [status("internal")]
[grid("fold(rows * k)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint entry = folded_index(id), element = push.first_row * push.k + entry;
    if (entry >= push.rows * push.k) return;
    let neighbour = Neighbour.load(storage_buffers[push.neighbours_index], entry);
    let distances = storage_buffers[push.distances_index];
    let indices = storage_buffers[push.indices_index];
    neighbour.finish(distances, indices, element, push.metric == METRIC_COSINE);
}
