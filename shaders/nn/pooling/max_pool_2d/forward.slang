// Max pooling of NCHW with a square window, for dispatch by name. Each index is an offset into the
// whole input. The first of equal maxima wins, and the last NaN; an empty window gives -inf and -1.
import attributes;
import "../common/elements";
import "../common/gather";
import "../common/reduction";
import square_window;
import "../common/reduction_group";
import storage;

struct PushConstants {
    [buffer("f32", "batch_size * channels * input_height * input_width")] uint input_index;
    [buffer("f32", "batch_size * channels * output_height * output_width")] uint output_index;
    [buffer("u32|i32", "batch_size * channels * output_height * output_width")] uint indices_index;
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

[kernel_name("max_pool_2d")] [domain("ml")] [variant("generic")] [dtype("f32")] [status("stable")] [layout("nchw")]
[constants("")]
[grid("fold(batch_size * channels * output_height * output_width * (kernel_size > 128 ? 256 : 1))")]
[shader("compute")] [numthreads(group_size, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    Share share = Share.of(id, push.kernel_size);
    if (share.element >= push.batch_size * push.channels * push.output_height * push.output_width) return;
    Elements input = { storage_buffers[push.input_index], WORD };
    Geometry geometry = square_geometry(
        uint2(push.input_width, push.input_height), uint2(push.output_width, push.output_height),
        push.kernel_size, push.stride, push.padding);
    Place place = Place.of(share.element, geometry.outputs(), geometry.inputs(), 1);
    Partial best = gather_taps(ARGMAX, input, geometry, place, share.member, share.threads_per_output)[0];
    best = merge_reduction_group(ARGMAX, best, thread, share.member, share.threads_per_output, 1);
    if (share.member != 0) return;
    store_f32(storage_buffers[push.output_index], share.element, maximum_of(ARGMAX, best, input, geometry, place, 0));
    int index = best.position == NO_POSITION ? -1 : int(place.origin) + best.position;
    store_i32(storage_buffers[push.indices_index], share.element, index);
}
