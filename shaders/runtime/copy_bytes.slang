// Copies `count` bytes between any two offsets. Each thread makes one word of the result, and keeps the bytes of it
// that lie outside the range.
import attributes;
import storage;

struct PushConstants {
    [buffer("u32", "ceil_div(source_start + count, 4)")] uint source_index;
    [buffer("u32", "ceil_div(result_start + count, 4)")] uint result_index;
    uint source_start;
    uint result_start;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("copy_bytes")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("fold(ceil_div(result_start % 4 + count, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let source = storage_buffers[push.source_index];
    let result = storage_buffers[push.result_index];
    uint word = push.result_start / 4 + folded_index(id), end = push.result_start + push.count;
    if (word >= (end + 3) / 4) return;
    uint first = max(4 * word, push.result_start), bytes = min(4 * word + 4, end) - first;
    uint from = push.source_start + (first - push.result_start), skipped = from % 4;
    uint bits = load_u32(source, from / 4) >> (8 * skipped);
    if (skipped + bytes > 4) bits |= load_u32(source, from / 4 + 1) << (32 - 8 * skipped);
    if (bytes < 4) {
        uint shift = 8 * (first % 4), mask = ((1u << (8 * bytes)) - 1) << shift;
        bits = (load_u32(result, word) & ~mask) | ((bits << shift) & mask);
    }
    store_u32(result, word, bits);
}
