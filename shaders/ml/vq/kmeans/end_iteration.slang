// Ends one of Lloyd's iterations, from what `vq_move_centers` wrote: counts it, lists the empty clusters in order,
// puts the largest shift last in `shifts`, and decides whether to go on.
import attributes;
import progress;
import storage;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("u32", "")] [shape("4")] uint progress_index;
    [buffer("f32", "")] [shape("num_codes, 2")] uint moves_index;
    [buffer("f32", "")] [shape("num_codes + 1")] uint shifts_index;
    [buffer("u32", "")] [shape("num_codes")] uint empty_clusters_index;
    uint num_codes;
    float tolerance;  // for the sum of the squared shifts. At zero no center may have moved
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

groupshared uint largest_shift;  // as bits

bool is_empty(uint code) { return load_f32(storage_buffers[push.moves_index], 2 * code + 1) == 0; }

[kernel_name("vq_end_iteration")] [domain("ml")] [status("internal")]
[grid("256")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint thread : SV_GroupIndex) {
    let progress = storage_buffers[push.progress_index];
    let shifts = storage_buffers[push.shifts_index];
    uint share = (push.num_codes + GROUP_SIZE - 1) / GROUP_SIZE, first = thread * share;
    uint end = min(first + share, push.num_codes), empty = 0, largest = 0, all_empty;
    float square = 0;
    for (uint code = first; code < end; code++) {
        square += load_f32(storage_buffers[push.moves_index], 2 * code);
        empty += uint(is_empty(code));
        largest = max(largest, load_u32(shifts, code));
    }
    if (thread == 0) largest_shift = 0;
    uint place = sum_before<GROUP_SIZE>(empty, thread, all_empty);
    for (uint code = first; code < end && empty > 0; code++) {
        if (is_empty(code)) store_u32(storage_buffers[push.empty_clusters_index], place++, code);
    }
    InterlockedMax(largest_shift, largest);
    square = sum_over_lanes<GROUP_SIZE>(float4(square), thread, GROUP_SIZE).x;

    if (thread != 0) return;
    // A refill has every row scanned anyway, so until then none is.
    store_u32(shifts, push.num_codes, all_empty > 0 && is_running(progress) ? 0 : largest_shift);
    if (!is_running(progress)) return;
    bool is_calm = push.tolerance > 0 ? square <= push.tolerance : largest_shift == 0;
    uint status = all_empty > 0 ? AWAITING_REFILL : is_calm ? SETTLED : RUNNING;
    store_u32x4(progress, 0, uint4(status, load_u32(progress, ITERATIONS) + 1, all_empty, uint(is_calm)));
}
