// Pooling of any rank, window and layout, forward and backward. Tensors are
// [outer, depth, height, width, inner]: `inner` is the channels if they come last, and 1 if not.
// Nothing here is specialized on a size or a window, so new shapes compile nothing.
import attributes;
import common.elements;
import common.gather;
import common.reduction;
import common.team;
import common.window;
import storage;

// Threads that share one result: a power of two.
[SpecializationConstant] const uint members = 1;
// Off, these let the driver drop the depth axis and the inner one.
[SpecializationConstant] const bool volumetric = false;
[SpecializationConstant] const bool interleaved = false;

struct PushConstants {
    [buffer("f32|f16|bf16", "source_count")] uint source_index;
    [buffer("i32", "min(source_count, result_count)")] uint indices_index;
    [buffer("f32|f16|bf16", "result_count")] uint result_index;
    uint source_count;
    uint result_count;
    uint inner;
    float divisor_override;
    ExactAxis z;
    ExactAxis y;
    ExactAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

void pool(uint requested, bool backward, uint3 group, uint thread) {
    // Only one thread can settle the sign of a zero, so a team keeps positions instead.
    uint operation = requested == MAX && members > 1 ? ARGMAX : requested;
    Elements source = { storage_buffers[push.source_index], source_format };
    Elements indices = { storage_buffers[push.indices_index], WORD };
    Elements result = { storage_buffers[push.result_index], result_format };
    Geometry geometry = { push.z, push.y, push.x, interleaved ? push.inner : 1 };
    if (!volumetric) geometry.z = fixed_axis(1, 1, 1, 1, 0, 1);

    // Neighbouring threads must read neighbouring elements: other channels, or other taps.
    uint slots = group_size / members, spacing = interleaved ? slots : 1;
    uint slot = interleaved ? thread % slots : thread / members;
    uint member = interleaved ? thread / slots : thread % members;
    uint start = folded_group(group, group_size) * slots * lanes;
    if (start >= push.result_count) return;
    uint count = min(slots * lanes, push.result_count - start), element = start + min(slot * lanes, count - lanes);
    bool holds = member == 0 && slot * lanes < count;

    Place place;
    Partial partials[4];
    if (backward) {
        place = Place.of(element, geometry.inputs(), geometry.outputs(), geometry.inner);
        float4 sums =
            gather_windows(operation, source, indices, geometry, place, member, members, push.divisor_override, 0);
        [ForceUnroll]
        for (uint lane = 0; lane < 4; lane++) partials[lane] = Partial.of(SUM, sums[lane], 0, true);
    } else {
        place = Place.of(element, geometry.outputs(), geometry.inputs(), geometry.inner);
        partials = gather_taps(operation, source, geometry, place, member, members);
    }

    float4 values = 0;
    int4 positions = 0;
    [ForceUnroll] for (uint lane = 0; lane < 4; lane++) {
        if (lane >= lanes) continue;
        if (members > 1 && lane > 0) GroupMemoryBarrierWithGroupSync();
        Partial whole = merge_team(backward ? SUM : operation, partials[lane], thread, member, members, spacing);
        positions[lane] = whole.position;
        if (backward) values[lane] = whole.value(SUM);
        else if (operation == SUM)
            values[lane] = whole.value(SUM) * window_weight(geometry, place.at, push.divisor_override);
        else if (holds) values[lane] = maximum_of(operation, whole, source, geometry, place, lane);
    }
    if (requested == ARGMAX && !backward && holds) indices.store(element, lanes, asfloat(positions));
    if (lanes == 1) store_results(result, start, count, thread, holds, slot, values.x);
    else if (holds) result.store(element, lanes, values);
}

#define GENERAL(name) \
    [kernel_name(name)] [domain("nn")] [status("internal")] [tune_family("pool_general")] \
    [grid("fold(result_count / lanes * members)")] [shader("compute")] [numthreads(group_size, 1, 1)]

GENERAL("avg_pool_general")
void average(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, false, group, thread); }

GENERAL("max_pool_general")
void maximum(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(MAX, false, group, thread); }

GENERAL("argmax_pool_general")
void maximum_with_indices(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, false, group, thread); }

GENERAL("avg_pool_general_backward")
void average_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(SUM, true, group, thread); }

GENERAL("max_pool_general_backward")
void maximum_backward(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) { pool(ARGMAX, true, group, thread); }
