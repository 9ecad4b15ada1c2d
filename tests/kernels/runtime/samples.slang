// Small kernels over words, with which the runtime's tests watch ordering, sizes and arguments.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "count")] uint source_index;
    [buffer("u32", "count")] uint result_index;
    uint count;
    uint term;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[vk::constant_id(7)] const uint factor = 3;

// result = source, reversed, * factor + term. Reversing makes each thread depend on another's store.
[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void mix(uint3 id : SV_DispatchThreadID) {
    if (id.x >= push.count) return;
    uint value = load_u32(storage_buffers[push.source_index], push.count - 1 - id.x);
    store_u32(storage_buffers[push.result_index], id.x, value * factor + push.term);
}

[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void add(uint3 id : SV_DispatchThreadID) {
    let result = storage_buffers[push.result_index];
    if (id.x < push.count) store_u32(result, id.x, load_u32(result, id.x) + push.term);
}
