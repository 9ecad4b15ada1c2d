// Small kernels, some wrong on purpose, for the tests of check_kernel and `hostrt run`.
import attributes;
import storage;

struct PushConstants {
    [buffer("dtype", "count")] uint source_index;
    [buffer("dtype", "count")] uint result_index;
    uint count;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];
[vk::constant_id(0)] const float offset = 0;

#define SOURCE storage_buffers[push.source_index]
#define RESULT storage_buffers[push.result_index]
#define MAIN [grid("count")] [shader("compute")] [numthreads(8, 1, 1)] void

void twice_at(uint element) { store_f32(RESULT, element, 2 * load_f32(SOURCE, element) + offset); }

[kernel_name("twice")] [dtype("f32")] [priority(1)]
MAIN twice_f32(uint3 id : SV_DispatchThreadID) { if (id.x < push.count) twice_at(id.x); }

[kernel_name("twice")] [dtype("f16")]
MAIN twice_f16(uint3 id : SV_DispatchThreadID) { if (id.x < push.count) store_f16(RESULT, id.x, 2 * load_f16(SOURCE, id.x)); }

[kernel_name("twice")] [dtype("i32")]
MAIN twice_i32(uint3 id : SV_DispatchThreadID) { if (id.x < push.count) store_i32(RESULT, id.x, 2 * load_i32(SOURCE, id.x)); }

[kernel_name("twice")] [dtype("f32")] [variant("wide")] [priority(2)] [requires("subgroup_size=4096")]
MAIN twice_wide(uint3 id : SV_DispatchThreadID) { twice_at(id.x); }

[kernel_name("flawed")] [dtype("f32")] [priority(1)]
MAIN flawless(uint3 id : SV_DispatchThreadID) { if (id.x < push.count) twice_at(id.x); }

[kernel_name("flawed")] [dtype("f32")] [variant("unguarded")]
MAIN unguarded(uint3 id : SV_DispatchThreadID) { twice_at(id.x); }

[kernel_name("flawed")] [dtype("f32")] [variant("lazy")]
MAIN lazy(uint3 id : SV_DispatchThreadID) {
    if (id.x < push.count && id.x != 6) store_f32(RESULT, id.x, 2 * load_f32(SOURCE, id.x) + (id.x == 3 ? 5 : id.x == 1 ? 1 : 0));
}

[dtype("u8")]
MAIN copy_bytes(uint3 id : SV_DispatchThreadID) { if (id.x < push.count) store_u8(RESULT, id.x, load_u8(SOURCE, id.x)); }

[dtype("f32")]
MAIN accumulate(uint3 id : SV_DispatchThreadID) {
    if (id.x < push.count) store_f32(RESULT, id.x, load_f32(RESULT, id.x) + load_f32(SOURCE, id.x));
}
