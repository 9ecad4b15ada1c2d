// The last pass of vq.search: writes the neighbours of `rows` queries as distances and indices, from `first_row` on.
import neighbour;
import "../nearest/vectors";
import attributes;
import storage;

static const uint NAN_BITS = 0x7fc00000;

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
    float distance = push.metric == METRIC_COSINE ? clamp(neighbour.distance(), 0, 2) : neighbour.distance();
    store_u32(storage_buffers[push.distances_index], element, neighbour.is_found() ? asuint(distance) : NAN_BITS);
    store_i32(storage_buffers[push.indices_index], element, neighbour.is_found() ? int(neighbour.index()) : -1);
}
