// The last pass of vq.search: writes `count` neighbours as distances and indices, from element `first` on.
import neighbour;
import "../nearest/vectors";
import attributes;
import storage;

static const uint NAN_BITS = 0x7fc00000;

struct PushConstants {
    [buffer("u32", "3 * count")] uint neighbours_index;
    [buffer("f32", "first + count")] uint distances_index;
    [buffer("i32", "first + count")] uint indices_index;
    uint first;
    uint count;
    uint metric;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_search_finish")] [domain("ml")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint entry = folded_index(id), element = push.first + entry;
    if (entry >= push.count) return;
    let neighbour = Neighbour.load(storage_buffers[push.neighbours_index], entry);
    float distance = push.metric == METRIC_COSINE ? clamp(neighbour.distance(), 0, 2) : neighbour.distance();
    store_u32(storage_buffers[push.distances_index], element, neighbour.is_found() ? asuint(distance) : NAN_BITS);
    store_i32(storage_buffers[push.indices_index], element, neighbour.is_found() ? int(neighbour.index()) : -1);
}
