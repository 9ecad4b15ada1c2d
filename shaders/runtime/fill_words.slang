// Sets the first `count` 32-bit words of a buffer to one value, whatever its element type.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "count")] uint result_index;
    uint count;
    uint value;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("fill_words")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("fold(ceil_div(count, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint first = folded_index(id) * 4;
    let result = storage_buffers[push.result_index];
    if (first + 4 <= push.count) store_u32x4(result, first, uint4(push.value));
    else for (uint word = first; word < push.count; word++) store_u32(result, word, push.value);
}
