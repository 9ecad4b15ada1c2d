// Kernels with ordinary bindings, none of which guards its indices.
import storage;

struct Item { float4 position; float weights[3]; };

[[vk::binding(0)]] RWByteAddressBuffer source;
[[vk::binding(1)]] RWByteAddressBuffer result;
[[vk::binding(2)]] RWStructuredBuffer<Item> items;
[[vk::binding(3)]] RWStructuredBuffer<float> picked;

[shader("compute")] [numthreads(64, 1, 1)]
void copy_unguarded(uint3 id : SV_DispatchThreadID) { store_f32(result, id.x, load_f32(source, min(id.x, 99))); }

[shader("compute")] [numthreads(1, 1, 1)]
void store_sixth_byte() { store_u8(result, 5, 1); }

[shader("compute")] [numthreads(1, 1, 1)]
void follow() { store_u32(result, 0, load_u32(source, load_u32(source, 0))); }

[shader("compute")] [numthreads(2, 2, 2)]
void store_by_position(int3 id : SV_DispatchThreadID) { store_f32(result, id.z * 16 + id.y * 4 + id.x, 1); }

[shader("compute")] [numthreads(8, 1, 1)]
void count(uniform uint write) { result.InterlockedAdd(write * 4, 1); }

[noinline] void add_to(inout float total, float term) { total += term; }

[shader("compute")] [numthreads(1, 1, 1)]
void pick_field(uniform int item, uniform uint field) {
    items[item].weights[field] = 1;
    add_to(picked[0], 2);
}
