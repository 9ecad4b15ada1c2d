// Keeps the best of the offers that `vq_compare_clusters` made to each cluster, with ties to the earlier partner.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "")] [shape("parts, count, 2")] uint offers_index;
    [buffer("u32", "")] [shape("count, 2")] [overwrites] uint merges_index;
    uint parts;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_choose_partners")] [domain("ml")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint cluster = folded_index(id);
    if (cluster >= push.count) return;
    uint2 best = 0xffffffff;
    for (uint part = 0; part < push.parts; part++) {
        uint2 offer = load_u32x2(storage_buffers[push.offers_index], 2 * (part * push.count + cluster));
        if (offer.x < best.x || (offer.x == best.x && offer.y < best.y)) best = offer;
    }
    store_u32x2(storage_buffers[push.merges_index], 2 * cluster, best);
}
