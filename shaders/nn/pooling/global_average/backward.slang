// The backward of an average over whole planes: each element of [outer, inner] is shared evenly
// among the positions of [outer, positions, inner].
import attributes;
import "../common/elements";
import "../common/window";
import storage;

[SpecializationConstant] const uint group_size = 256;
// Four-element stores per thread. Their loads are all in flight before the first.
[SpecializationConstant] const uint stores = 4;
// Whether there is no inner axis. The host keeps planes long enough that four results lie in at most two.
[SpecializationConstant] const bool planar = false;
// Otherwise, the channels to a load. It divides `inner`.
[SpecializationConstant] const uint load_width = 1;

struct PushConstants {
    [buffer("f32|f16|bf16", "")] [shape("source_count")] uint source_index;
    [buffer("f32|f16|bf16", "")] [shape("source_count / inner_value, positions_value, inner_value")] [overwrites]
    uint result_index;
    uint source_count;
    float divisor_override;
    FastDivisor positions;
    FastDivisor inner;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Clamping, not branching, keeps the loads in flight together.
float4 load(uint element, uint width) {
    Elements source = { storage_buffers[push.source_index], source_format };
    element = min(element, push.source_count - width);
    return source.decode(source.fetch(element, width), element, width);
}

// The gradients that four successive results have a share of.
float4 gradients(uint first) {
    if (planar) {
        uint plane = first, position = push.positions.split(plane);
        return select(position + uint4(0, 1, 2, 3) < push.positions.value, load(plane, 1).x, load(plane + 1, 1).x);
    }
    float4 values = 0;
    [unroll] for (uint access = 0; access < 4; access += load_width) {
        uint position = first + access, channel = push.inner.split(position);
        float4 found = load(push.positions.divide(position) * push.inner.value + channel, load_width);
        [unroll] for (uint part = 0; part < load_width; part++) values[access + part] = found[part];
    }
    return values;
}

[kernel_name("avg_pool_global_backward")] [domain("nn")] [status("internal")] [tune_family("pool_global_average")]
[grid("fold(ceil_div(source_count * positions_value, 4 * stores * group_size) * group_size)")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    Elements result = { storage_buffers[push.result_index], result_format };
    uint first = 4 * (folded_group(group, group_size) * stores * group_size + thread);
    float weight = average_weight(push.divisor_override, push.positions.value);
    float4 shares[stores];
    [unroll] for (uint store = 0; store < stores; store++)
        shares[store] = gradients(first + 4 * store * group_size) * weight;
    [unroll] for (uint store = 0; store < stores; store++)
        result.store_four(first + 4 * store * group_size, shares[store], 0, push.source_count * push.positions.value);
}
