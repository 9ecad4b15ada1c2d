// Converts int64 indices to int32 without the Int64 capability. One that does not fit becomes -1.
import attributes;
import storage;

struct PushConstants {
    [buffer("i64", "count")] uint source_index;
    [buffer("i32", "count")] uint result_index;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("narrow_indices")] [domain("runtime")] [dtype("i64")] [status("internal")]
[grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id);
    if (element >= push.count) return;
    int2 halves = asint(load_u32x2(storage_buffers[push.source_index], element * 2));
    store_i32(storage_buffers[push.result_index], element, halves.y == halves.x >> 31 ? halves.x : -1);
}
