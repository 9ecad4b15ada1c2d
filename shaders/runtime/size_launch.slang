// Turns thread counts on the device into the groups of an indirect launch. Vulkan leaves a launch past its limit
// undefined, so such a one gets no groups at all, and is reported.
import attributes;
import reports;
import storage;

struct PushConstants {
    [buffer("u32", "axes")] uint threads_index;
    [buffer("u32", "3")] uint groups_index;
    [buffer("u32", "5")] uint report_index;
    uint message;
    [bounds("1", "3")] uint axes;
    uint workgroup[3];
    uint max_groups[3];
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

[kernel_name("size_launch")] [domain("runtime")] [dtype("u32")] [status("internal")]
[grid("1")]
[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    uint3 threads = 1, groups;
    bool fits = true;
    for (uint axis = 0; axis < 3; axis++) {
        if (axis < push.axes) threads[axis] = load_u32(storage_buffers[push.threads_index], axis);
        groups[axis] = threads[axis] / push.workgroup[axis] + uint(threads[axis] % push.workgroup[axis] != 0);
        fits &= groups[axis] <= push.max_groups[axis];
    }
    if (!fits && all(threads != 0))
        report_error(storage_buffers[push.report_index], push.message, uint4(threads, 0));
    for (uint axis = 0; axis < 3; axis++) store_u32(storage_buffers[push.groups_index], axis, fits ? groups[axis] : 0);
}
