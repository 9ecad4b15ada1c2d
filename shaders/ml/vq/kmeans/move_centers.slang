// Moves the center of each cluster to the mean of its rows, or with `spherical` to that at length 1.
//
// `old_centers` keeps where they were. `moves` gets each one's squared shift and its cluster's weight, which is 0 if
// that has no mean, and `shifts` a bound on its shift.
import attributes;
import exact_sums;
import progress;
import "../common/quads";
import storage;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("u32", "")] [shape("4")] uint progress_index;
    [buffer("i32", "")] [shape("num_codes, 11, 8 * ceil_div(code_dim + 1, 8)")] uint sums_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint centers_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint old_centers_index;
    [buffer("f32", "")] [shape("num_codes, 2")] uint moves_index;
    [buffer("f32", "num_codes")] uint shifts_index;
    uint num_codes;
    uint code_dim;
    [bounds("1", "256")] uint lanes;  // threads to a center, a power of two
    uint spherical;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// What a sum of squares may have lost to rounding, and to underflow.
static const float SHIFT_SLACK = 1.001, UNDERFLOW_SHIFT = 1e-17;

float4 load(RWByteAddressBuffer matrix, uint code, uint quad) {
    return load_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0);
}

void store(RWByteAddressBuffer matrix, uint code, uint quad, float4 value) {
    store_quad(matrix, code, quad, push.code_dim, push.code_dim % 4 == 0, value);
}

[kernel_name("vq_move_centers")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(num_codes * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    let sums = ExactSums(storage_buffers[push.sums_index], push.code_dim);
    let centers = storage_buffers[push.centers_index];
    uint code = min(folded_index(id) / push.lanes, push.num_codes - 1), lane = thread % push.lanes;
    bool is_own = folded_index(id) / push.lanes < push.num_codes;
    uint quads = is_own && is_running(storage_buffers[push.progress_index]) ? quads_in(push.code_dim) : 0;
    let weight = sums.weight(code);
    bool has_rows = weight.value.high.x > 0;
    float length = 1;
    if (push.spherical != 0) {
        float4 squares = 0;
        for (uint quad = lane; quad < quads && has_rows; quad += push.lanes) {
            float4 mean = sums.mean(code, 4 * quad, weight);
            squares += mean * mean;
        }
        length = sqrt(dot(sum_over_lanes<GROUP_SIZE>(squares, thread, push.lanes), float4(1)));
        has_rows = length > 0;
    }

    float2 movement = 0;  // the squared shift, and how many quads differ
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 before = load(centers, code, quad), after = before;
        if (has_rows) after = sums.mean(code, 4 * quad, weight);
        if (has_rows && push.spherical != 0) after /= length;
        store(storage_buffers[push.old_centers_index], code, quad, before);
        store(centers, code, quad, after);
        movement += float2(dot(after - before, after - before), float(any(asuint(after) != asuint(before))));
    }
    movement = sum_over_lanes<GROUP_SIZE>(float4(movement, 0, 0), thread, push.lanes).xy;
    if (!is_own || lane != 0) return;
    float shift = movement.y > 0 ? min(SHIFT_SLACK * sqrt(movement.x) + UNDERFLOW_SHIFT, FAR) : 0;
    store_f32(storage_buffers[push.shifts_index], code, shift);
    store_f32(storage_buffers[push.moves_index], 2 * code, movement.x);
    if (quads > 0) store_f32(storage_buffers[push.moves_index], 2 * code + 1, has_rows ? weight.first() : 0);
}
