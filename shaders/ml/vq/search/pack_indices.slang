// Converts int32 indices to integers of `index_bytes`, in which -1 has every bit set. A thread writes one word.
// `lacking` starts as zero, and becomes 1 if there is a -1.
import attributes;
import storage;

struct PushConstants {
    [buffer("i32", "")] [shape("count")] uint source_index;
    [buffer("i8|u8|i16|u16|i32|u32|i64|u64", "")] [shape("count")] [overwrites] uint result_index;
    [buffer("u32", "")] [shape("1")] uint lacking_index;
    uint count;
    [bounds("1", "8")] uint index_bytes;  // that of the result
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_pack_indices")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(count * index_bytes, 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint word = folded_index(id), per_word = max(4 / push.index_bytes, 1), bits = 32 / per_word;
    uint first = push.index_bytes == 8 ? word / 2 : word * per_word, packed = 0;
    if (first >= push.count) return;
    for (uint element = first; element < min(first + per_word, push.count); element++) {
        int index = load_i32(storage_buffers[push.source_index], element);
        if (index < 0) storage_buffers[push.lacking_index].InterlockedOr(0, 1);
        if (push.index_bytes == 8 && word % 2 == 1) index >>= 31;
        packed |= (uint(index) & (~0u >> (32 - bits))) << ((element - first) * bits);
    }
    store_u32(storage_buffers[push.result_index], word, packed);
}
