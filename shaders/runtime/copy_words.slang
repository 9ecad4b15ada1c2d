// Copies `count` 32-bit words. Its speed is the bandwidth that other kernels are measured against.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "count")] uint source_index;
    [buffer("u32", "count")] uint result_index;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("copy_words")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("fold(ceil_div(count, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint first = folded_index(id) * 4;
    let source = storage_buffers[push.source_index];
    let result = storage_buffers[push.result_index];
    if (first + 4 <= push.count) store_u32x4(result, first, load_u32x4(source, first));
    else for (uint word = first; word < push.count; word++) store_u32(result, word, load_u32(source, word));
}
