// Sets an index to -1 where `mask` is zero. The mask has any type, of `element_bytes`.
import attributes;
import storage;

struct PushConstants {
    [buffer("any", "rows")] uint mask_index;
    [buffer("i32", "")] [shape("rows")] uint indices_index;
    uint rows;
    [bounds("1", "8")] uint element_bytes;
    uint is_float;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

bool is_set(uint element) {
    let mask = storage_buffers[push.mask_index];
    uint sign = push.is_float;  // shifted out, since -0 is zero
    if (push.element_bytes == 1) return load_u8(mask, element) != 0;
    if (push.element_bytes == 2) return (load_u16(mask, element) << (16 + sign)) != 0;
    if (push.element_bytes == 4) return (load_u32(mask, element) << sign) != 0;
    return (load_u32(mask, 2 * element) | (load_u32(mask, 2 * element + 1) << sign)) != 0;
}

[kernel_name("vq_mask_indices")] [domain("ml")] [status("internal")]
[grid("fold(rows)")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint row = folded_index(id);
    if (row >= push.rows) return;
    if (!is_set(row)) store_i32(storage_buffers[push.indices_index], row, -1);
}
