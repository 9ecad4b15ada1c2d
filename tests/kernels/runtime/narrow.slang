// Converts between words and each narrow type of `storage`, one element to a thread.
import attributes;
import storage;

struct PushConstants {
    uint source_index;
    uint result_index;
    uint first;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[vk::constant_id(0)] const uint helper = 0;

// Neighbouring elements go to different workgroups, which a driver runs at the same time.
[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 group : SV_GroupID, uint3 lane : SV_GroupThreadID) {
    uint place = lane.x * ((push.count + 63) / 64) + group.x;
    if (place >= push.count) return;
    uint element = push.first + place;
    let source = storage_buffers[push.source_index];
    let result = storage_buffers[push.result_index];
    switch (helper) {
    case 0: store_u8(result, element, load_u32(source, element)); break;
    case 1: store_u16(result, element, load_u32(source, element)); break;
    case 2: store_f16(result, element, load_f32(source, element)); break;
    case 3: store_bf16(result, element, load_f32(source, element)); break;
    case 4: store_u32(result, element, load_u8(source, element)); break;
    case 5: store_u32(result, element, load_u16(source, element)); break;
    case 6: store_f32(result, element, load_f16(source, element)); break;
    case 7: store_f32(result, element, load_bf16(source, element)); break;
    case 8: store_i32(result, element, -load_i32(source, element)); break;
    case 9: store_x4<F16>(result, element * 4, load_x4<F32>(source, element * 4)); break;
    case 10: store_x4<BF16>(result, element * 4, load_x4<F32>(source, element * 4)); break;
    case 11: store_x4<F32>(result, element * 4, load_x4<F16>(source, element * 4)); break;
    case 12: store_x4<F32>(result, element * 4, load_x4<BF16>(source, element * 4)); break;
    }
}
