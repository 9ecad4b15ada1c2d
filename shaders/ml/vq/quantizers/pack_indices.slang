// Converts int32 indices to integers of `index_bits`, in which -1 has every bit set. A thread writes one word.
// With 4 bits, each row of `parts` indices starts at a byte. `lacking` starts as zero, and becomes 1 if there is a -1.
import attributes;
import storage;

struct PushConstants {
    [buffer("i32", "")] [shape("rows, parts")] uint source_index;
    [buffer("i8|u8|i16|u16|i32|u32|i64|u64", "")] [shape("rows, index_bits == 4 ? ceil_div(parts, 2) : parts")]
    [overwrites] uint result_index;
    [buffer("u32", "")] [shape("1")] uint lacking_index;
    uint rows;
    uint parts;
    [bounds("4", "64")] uint index_bits;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("vq_pack_indices")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(rows * ceil_div(parts * index_bits, 8), 4))")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint word = folded_index(id), per_word = max(32 / push.index_bits, 1), bits = 32 / per_word;
    uint padding = push.index_bits == 4 ? push.parts % 2 : 0, places = push.parts + padding;
    uint first = push.index_bits == 64 ? word / 2 : word * per_word, packed = 0;
    if (first >= push.rows * places) return;
    for (uint place = first; place < min(first + per_word, push.rows * places); place++) {
        if (padding != 0 && place % places == push.parts) continue;
        int index = load_i32(storage_buffers[push.source_index], padding != 0 ? place - place / places : place);
        if (index < 0) storage_buffers[push.lacking_index].InterlockedOr(0, 1);
        if (push.index_bits == 64 && word % 2 == 1) index >>= 31;
        packed |= (uint(index) & (~0u >> (32 - bits))) << ((place - first) * bits);
    }
    store_u32(storage_buffers[push.result_index], word, packed);
}
