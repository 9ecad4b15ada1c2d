// Copies a 3D array of numbers between two layouts, as between rows of 3 and padded vectors. Strides count bytes.
import attributes;
import storage;

struct PushConstants {
    [buffer("any", "0")] uint source_index;
    [buffer("any", "0")] uint result_index;
    uint sizes[3];
    uint source_strides[3];
    uint result_strides[3];
    [bounds("1", "8")] uint number_bytes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

uint offset_of(uint3 place, uint strides[3]) {
    return place.x * strides[0] + place.y * strides[1] + place.z * strides[2];
}

[kernel_name("copy_strided")] [domain("runtime")] [status("internal")]
[grid("fold(sizes[0] * sizes[1] * sizes[2])")]
[shader("compute")] [numthreads(256, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    let source = storage_buffers[push.source_index];
    let result = storage_buffers[push.result_index];
    uint number = folded_index(id), row = number / push.sizes[2];
    uint3 place = uint3(row / push.sizes[1], row % push.sizes[1], number % push.sizes[2]);
    if (place.x >= push.sizes[0]) return;
    uint from = offset_of(place, push.source_strides), to = offset_of(place, push.result_strides);
    if (push.number_bytes == 1) store_u8(result, to, load_u8(source, from));
    else if (push.number_bytes == 2) store_u16(result, to / 2, load_u16(source, from / 2));
    else for (uint word = 0; word < push.number_bytes / 4; word++) {
        store_u32(result, to / 4 + word, load_u32(source, from / 4 + word));
    }
}
