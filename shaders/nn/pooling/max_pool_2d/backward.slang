// The gradient of `max_pool_2d`, for dispatch by name. Each input gets the sum of the output
// gradients whose window holds it and whose index, an offset into the whole input, names it.
import attributes;
import "../common/elements";
import "../common/gather";
import "../common/reduction";
import square_window;
import "../common/reduction_group";
import storage;

struct PushConstants {
    [buffer("u32|i32", "batch_size * channels * output_height * output_width")] uint indices_index;
    [buffer("f32", "batch_size * channels * output_height * output_width")] uint output_gradient_index;
    [buffer("f32", "batch_size * channels * input_height * input_width")] uint input_gradient_index;
    uint batch_size;
    uint channels;
    uint input_height;
    uint input_width;
    uint output_height;
    uint output_width;
    [bounds("1", "1073741823")] uint kernel_size;
    [bounds("1", "1073741823")] uint stride;
    [bounds("0", "536870911")] uint padding;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("max_pool_2d_backward")] [domain("ml")] [variant("generic")] [dtype("f32")] [status("stable")]
[layout("nchw")] [constants("")]
[grid("fold(batch_size * channels * input_height * input_width * "
      "(min(kernel_size / stride, max(output_height, output_width)) > 128 ? 256 : 1))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    Share share = Share.of(id, min(push.kernel_size / push.stride, max(push.output_height, push.output_width)));
    uint plane_size = push.input_height * push.input_width;
    if (share.element >= push.batch_size * push.channels * plane_size) return;
    Elements gradient = { storage_buffers[push.output_gradient_index], WORD };
    Elements indices = { storage_buffers[push.indices_index], WORD };
    Geometry geometry = square_geometry(
        uint2(push.input_width, push.input_height), uint2(push.output_width, push.output_height),
        push.kernel_size, push.stride, push.padding);
    Place place = Place.of(share.element, geometry.inputs(), geometry.outputs(), 1);
    uint plane_start = share.element - share.element % plane_size;
    float sum = gather_windows(
        ARGMAX, gradient, indices, geometry, place, share.member, share.threads_per_output, 0, plane_start).x;
    Partial whole = merge_reduction_group(
        SUM, Partial.of(SUM, sum, 0, true), thread, share.member, share.threads_per_output, 1);
    if (share.member == 0) store_f32(storage_buffers[push.input_gradient_index], share.element, whole.value(SUM));
}
