// Each row's squared distance from the center that its label names.
//
// `report` starts as zeros. Its first word gets the complement of the lowest row that holds NaN or a magnitude above
// `limit`. With `summing`, its other rows get parts of the exact sum of the weighted distances, as 64-bit counts of
// 2^(16 * digit - 149). An infinite distance counts as 2^128.
// With `as_priorities`, a row that could not start a cluster costs nothing: one with no weight, one that is its center
// but for rounding, and with `spherical` one of zeros.
import attributes;
import "../common/quads";
import storage;
import summation;
import workgroup;
import "../common/group_size";

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint x_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint centers_index;
    [buffer("i32", "")] [shape("rows")] uint labels_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "")] [shape("rows")] [overwrites] uint costs_index;
    [buffer("u32", "")] [shape("33, 18, 2")] uint report_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    [bounds("1", "256")] uint lanes;  // threads to a row, a power of two
    uint weighted;
    uint as_priorities;
    uint spherical;
    uint summing;
    float limit;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// As a squared distance over the row's squared length.
static const float ROUNDING = 1e-12;

// Workgroups take turns among the parts, so that few of them wait for the same word.
static const uint PARTS = 32, DIGITS = 18;

groupshared uint digits[DIGITS];

// Every thread must call this, after a barrier that follows the zeroing of `digits`.
void add_to_total(float cost, uint thread, uint group) {
    uint bits = min(asuint(cost) & 0x7fffffff, 0x7f800000), position = max(bits >> 23, 1) - 1;
    uint significand = bits - (position << 23), first = position / 16, above = significand >> (16 - position % 16);
    if (significand != 0) {
        InterlockedAdd(digits[first], (significand << (position % 16)) & 0xffff);
        InterlockedAdd(digits[first + 1], above & 0xffff);
        InterlockedAdd(digits[first + 2], above >> 16);
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread >= DIGITS || digits[thread] == 0) return;
    uint address = 8 * ((1 + group % PARTS) * DIGITS + thread), before;
    storage_buffers[push.report_index].InterlockedAdd(address, digits[thread], before);
    if (before + digits[thread] < before) storage_buffers[push.report_index].InterlockedAdd(address + 4, 1);
}

[kernel_name("vq_row_costs")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    uint own_row = folded_index(id) / push.lanes, row = min(own_row, push.rows - 1);
    uint code = min(load_u32(storage_buffers[push.labels_index], row), push.num_codes - 1);
    if (thread < DIGITS) digits[thread] = 0;
    float4 differences = 0, squares = 0;
    uint4 largest = 0;
    for (uint quad = thread % push.lanes; quad < quads_in(push.code_dim); quad += push.lanes) {
        float4 value = load_quad(storage_buffers[push.x_index], row, quad, push.code_dim, aligned);
        float4 difference = value - load_quad(storage_buffers[push.centers_index], code, quad, push.code_dim, aligned);
        differences += difference * difference;
        squares += value * value;
        largest = max(largest, asuint(value) & 0x7fffffff);
    }
    if (any(largest > asuint(push.limit))) storage_buffers[push.report_index].InterlockedMax(0, ~row);
    float2 sums = sum_over_lanes<GROUP_SIZE>(float4(dot(differences, 1), dot(squares, 1), 0, 0), thread, push.lanes).xy;
    float weight = 0;
    if (own_row < push.rows && thread % push.lanes == 0) {
        weight = 1;
        if (push.weighted != 0) weight = load_f32(storage_buffers[push.weights_index], row);
        bool is_unfit = sums.x <= ROUNDING * sums.y || (push.spherical != 0 && sums.y == 0) || weight == 0;
        store_f32(storage_buffers[push.costs_index], row, push.as_priorities != 0 && is_unfit ? 0 : sums.x);
    }
    if (push.summing == 0) return;
    add_to_total(weight > 0 ? strict_multiply(sums.x, weight) : 0, thread, folded_index(id) / GROUP_SIZE);
}
