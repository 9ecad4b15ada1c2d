// Kernels that need a device feature, which the vulkan backend enables and Kompute cannot.
import attributes;

[[vk::binding(0)]] RWStructuredBuffer<half> halves;
[[vk::binding(1)]] RWStructuredBuffer<int64_t> longs;
[[vk::binding(2)]] RWStructuredBuffer<Atomic<float>> total;
[[vk::binding(3)]] RWStructuredBuffer<uint> lanes;

struct PushConstants { half factor; };
[[vk::push_constant]] PushConstants push;

[shader("compute")] [numthreads(1, 1, 1)]
void scale_halves(uint3 id : SV_DispatchThreadID) { halves[id.x] *= push.factor; }

[shader("compute")] [numthreads(1, 1, 1)]
void square_longs(uint3 id : SV_DispatchThreadID) { longs[id.x] *= longs[id.x]; }

[shader("compute")] [numthreads(1, 1, 1)]
void add_atomically() { total[0].add(0.5); }

[requires("subgroup_size>=4")] [shader("compute")] [numthreads(128, 1, 1)]
void count_lanes() { lanes[0] = WaveActiveSum(1); }
