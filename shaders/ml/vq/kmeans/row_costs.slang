// Each row's squared distance from the center that its label names.
//
// The first word of `first_bad` gets the complement of the lowest row that holds NaN or a magnitude above `limit`.
// The caller zeroes it.
// With `as_priorities`, a row that could not start a cluster costs nothing: one with no weight, one that is its center
// but for rounding, and with `spherical` one of zeros.
import attributes;
import "../common/quads";
import storage;
import workgroup;
import "../common/group_size";

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four

struct PushConstants {
    [buffer("f32", "rows * code_dim")] uint x_index;
    [buffer("f32", "num_codes * code_dim")] uint centers_index;
    [buffer("i32", "rows")] uint labels_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "rows")] uint costs_index;
    [buffer("u32", "1")] uint first_bad_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    [bounds("1", "256")] uint lanes;  // threads to a row, a power of two
    uint weighted;
    uint as_priorities;
    uint spherical;
    float limit;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// As a squared distance over the row's squared length.
static const float ROUNDING = 1e-12;

[kernel_name("vq_row_costs")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    uint own_row = folded_index(id) / push.lanes, row = min(own_row, push.rows - 1);
    uint code = min(load_u32(storage_buffers[push.labels_index], row), push.num_codes - 1);
    float4 differences = 0, squares = 0;
    uint4 largest = 0;
    for (uint quad = thread % push.lanes; quad < quads_in(push.code_dim); quad += push.lanes) {
        float4 value = load_quad(storage_buffers[push.x_index], row, quad, push.code_dim, aligned);
        float4 difference = value - load_quad(storage_buffers[push.centers_index], code, quad, push.code_dim, aligned);
        differences += difference * difference;
        squares += value * value;
        largest = max(largest, asuint(value) & 0x7fffffff);
    }
    if (any(largest > asuint(push.limit))) storage_buffers[push.first_bad_index].InterlockedMax(0, ~row);
    float2 sums = sum_over_lanes<GROUP_SIZE>(float4(dot(differences, 1), dot(squares, 1), 0, 0), thread, push.lanes).xy;
    if (own_row >= push.rows || thread % push.lanes != 0) return;
    bool is_unfit = sums.x <= ROUNDING * sums.y || (push.spherical != 0 && sums.y == 0);
    if (push.weighted != 0) is_unfit = is_unfit || load_f32(storage_buffers[push.weights_index], row) == 0;
    store_f32(storage_buffers[push.costs_index], row, push.as_priorities != 0 && is_unfit ? 0 : sums.x);
}
