// The backward of max pooling over small planes [outer, height, width] whose windows barely overlap.
//
// Few inputs get a gradient, so a thread takes one window rather than one input, and adds to its
// plane in shared memory. Windows that overlap take turns, which fixes the order of every sum.
import attributes;
import "../common/elements";
import "../common/sums";
import "../common/window";
import storage;

// The most windows that hold one input, along each axis.
[SpecializationConstant] const uint turns_y = 1;
[SpecializationConstant] const uint turns_x = 1;

struct PushConstants {
    [buffer("f32|f16|bf16", "planes * y_outputs * x_outputs")] uint source_index;
    [buffer("i32", "planes * y_outputs * x_outputs")] uint indices_index;
    [buffer("f32|f16|bf16", "planes * y_inputs * x_inputs")] uint result_index;
    uint planes;
    uint planes_per_group;
    FastDivisor output_rows;
    FastDivisor output_columns;
    FastDivisor input_columns;
    FastAxis y;
    FastAxis x;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("max_pool_sparse_backward")] [domain("nn")] [status("internal")] [tune_family("pool_shared_tile")]
[grid("fold(ceil_div(planes, planes_per_group) * group_size)")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint first_plane = folded_group(group, group_size) * push.planes_per_group;
    if (first_plane >= push.planes) return;
    uint planes = min(push.planes_per_group, push.planes - first_plane), plane_size = push.y.inputs * push.x.inputs;
    uint plane = thread, output_x = push.output_columns.split(plane), output_y = push.output_rows.split(plane);
    uint start = first_plane * plane_size, index = plane_size;
    float gradient = 0;
    if (plane < planes) {
        uint window = first_plane * push.y.outputs * push.x.outputs + thread;
        index = min(load_u32(storage_buffers[push.indices_index], window), plane_size);
        gradient = Elements(storage_buffers[push.source_index], source_format).load(window);
    }
    clear_sums(thread);

    Span rows = push.y.taps(output_y), columns = push.x.taps(output_x);
    uint row = index, column = push.input_columns.split(row);
    bool is_held = rows.holds(row) && columns.holds(column);
    uint own_turn = is_held ? output_y % turns_y * turns_x + output_x % turns_x : turns_y * turns_x;
    [unroll] for (uint turn = 0; turn < turns_y * turns_x; turn++) {
        if (turn == own_turn) add_to_sum((start & 3) + plane * plane_size + index, gradient);
        GroupMemoryBarrierWithGroupSync();
    }
    store_sums({ storage_buffers[push.result_index], result_format }, start, start + planes * plane_size, thread);
}
