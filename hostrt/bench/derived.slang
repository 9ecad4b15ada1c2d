// The kernels of the suite `gradients`. Those by hand gather where they can, and need no atomics.
import attributes;
import gradients;
import storage;

static const uint WEIGHTS = 16, GROUP = 256;

[shape("count")] DiffBuffer<float> source;
[shape("16")] DiffBuffer<float> weights;
[shape("count")] RWDiffBuffer<float> result;
[shape("count")] StructuredBuffer<float> result_gradient;
[shape("count")] [overwrites] RWStructuredBuffer<float> source_gradient;
[shape("ceil_div(count, 256), 16")] [overwrites] RWStructuredBuffer<float> weight_sums;

[Differentiable] [grid("fold(count)")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void stencil(uint3 id : SV_DispatchThreadID, uniform uint count) {
    uint at = folded_index(id);
    if (at < count) result[at] = sin(source[at]) * source[(at + 1) % count];
}

[grid("fold(count)")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void stencil_by_hand(uint3 id : SV_DispatchThreadID, uniform uint count) {
    uint at = folded_index(id), before = (at + count - 1) % count;
    if (at >= count) return;
    source_gradient[at] = cos(source[at]) * source[(at + 1) % count] * result_gradient[at]
        + sin(source[before]) * result_gradient[before];
}

// A polynomial.
[Differentiable] [grid("fold(count)")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void shared_weights(uint3 id : SV_DispatchThreadID, uniform uint count) {
    uint at = folded_index(id);
    if (at >= count) return;
    float x = source[at], total = 0;
    [ForceUnroll] for (uint term = 0; term < WEIGHTS; term++) total = total * x + weights[WEIGHTS - 1 - term];
    result[at] = total;
}

groupshared float of_subgroups[GROUP / 4][WEIGHTS];

[grid("fold(count)")] [shader("compute")] [numthreads(GROUP, 1, 1)]
void shared_weights_by_hand(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex, uniform uint count) {
    uint at = folded_index(id), lanes = WaveGetLaneCount();
    if (at - thread >= count) return;
    float x = at < count ? source[at] : 0, power = at < count ? result_gradient[at] : 0, slope = 0;
    [ForceUnroll] for (uint term = 0; term < WEIGHTS; term++) {
        float total = WaveActiveSum(power);
        if (WaveIsFirstLane()) of_subgroups[thread / lanes][term] = total;
        if (term + 1 < WEIGHTS) slope += (term + 1) * weights[term + 1] * power;
        power *= x;
    }
    if (at < count) source_gradient[at] = slope;
    GroupMemoryBarrierWithGroupSync();
    if (thread >= WEIGHTS) return;
    float total = 0;
    for (uint subgroup = 0; subgroup < GROUP / lanes; subgroup++) total += of_subgroups[subgroup][thread];
    weight_sums[at / GROUP * WEIGHTS + thread] = total;
}
