// Moving elements by index within the planes of [outer, positions, inner]. An index out of range is skipped.
//
// max_unpool is two passes, so that the last of duplicate indices wins on every run: `pool_claim`
// finds each result's source, and `pool_take` fetches it. `pool_take` alone is the backward.
import attributes;
import "../common/elements";
import storage;

// Indices are stored plus this. Claims use 1, so that a zeroed buffer claims nothing.
[SpecializationConstant] const uint index_bias = 0;

struct PushConstants {
    [buffer("f32|f16|bf16|i32", "")] [shape("count / positions / inner, targets, inner")] uint source_index;
    [buffer("i32", "")] [shape("count")] uint indices_index;
    [buffer("i32", "")] [shape("count / positions / inner, targets, inner")] uint claims_index;
    [buffer("f32|f16|bf16|i32", "")] [shape("count / positions / inner, positions, inner")] [overwrites]
    uint result_index;
    uint count;
    uint positions;  // in a plane of the indices
    uint targets;  // in a plane that they point into
    uint inner;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

bool find_target(uint element, out uint target) {
    target = 0;
    if (element >= push.count) return false;
    uint index = load_u32(storage_buffers[push.indices_index], element) - index_bias;
    target = (element / push.inner / push.positions * push.targets + index) * push.inner + element % push.inner;
    return index < push.targets;
}

float taken(uint element) {
    Elements source = { storage_buffers[push.source_index], source_format };
    uint target;
    if (!find_target(element, target)) return 0;
    return source.load(target);
}

[kernel_name("pool_claim")] [domain("nn")] [status("internal")] [grid("fold(count)")]
[shader("compute")] [numthreads(256, 1, 1)]
void claim(uint3 id : SV_DispatchThreadID) {
    uint element = folded_index(id), target;
    if (find_target(element, target))
        storage_buffers[push.claims_index].InterlockedMax(target * 4, element / push.inner % push.positions + 1);
}

[kernel_name("pool_take")] [domain("nn")] [status("internal")] [grid("fold(ceil_div(count, 2))")]
[shader("compute")] [numthreads(256, 1, 1)]
void take(uint3 id : SV_DispatchThreadID) {
    uint element = 2 * folded_index(id);
    Elements result = { storage_buffers[push.result_index], result_format };
    result.store_pair(element, float2(taken(element), taken(element + 1)), 0, push.count);
}
