// Gives each row a priority to restart a code from, unless no code waits for one. The highest are a draw without
// replacement, in proportion to the squared distance from the row's code, as k-means++ would make it.
import attributes;
import "../common/direction";
import "../common/hashing";
import scratch;
import "../common/quads";
import storage;
import summation;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint batch_index;
    [buffer("i32", "")] [shape("rows")] uint indices_index;
    [buffer("f32", "")] [shape("num_codes, code_dim")] uint codes_index;
    [buffer("i64", "1")] uint steps_index;
    [buffer("u32", "3")] uint scratch_index;
    [buffer("f32", "")] [shape("rows")] uint priorities_index;
    [buffer("f32", "rescaled ? rows * code_dim : 0")] uint scaled_index;
    uint rows;
    uint code_dim;
    uint num_codes;
    [bounds("1", "256")] uint lanes;  // threads to a row, a power of two
    uint first_row;                   // of this piece, in the whole batch
    uint seed_low;
    uint seed_high;
    float code_length;  // or 0 if it is free
    uint rescaled;      // whether rows must be brought to that length, and written to `scaled`
    float rounding;     // a row within this share of its length from its code is passed over
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint LARGEST_BITS = 0x7f7fffff;
// Squares below SMALL may have lost terms. They are then taken of values that are GAIN times as large.
static const float SMALL = 1e-28, GAIN = 1e24;

float at_most_largest(float value) { return asfloat(min(asuint(value), LARGEST_BITS)); }

float variate_of(uint row, uint2 steps) {
    uint stream = scrambled(scrambled(push.seed_low + steps.x) + steps.y);
    return exponential(scrambled(scrambled(row + stream) ^ scrambled(push.seed_high + stream)));
}

[kernel_name("vq_codebook_draw")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    let batch = storage_buffers[push.batch_index];
    if (load_u32(storage_buffers[push.scratch_index], WANTED) == 0) return;
    uint row = folded_index(id) / push.lanes, code = push.num_codes;
    if (row < push.rows) code = load_u32(storage_buffers[push.indices_index], row);
    uint quads = code < push.num_codes ? quads_in(push.code_dim) : 0;
    bool aligned = push.code_dim % 4 == 0;
    var direction = Direction();
    if (push.rescaled != 0) direction = direction_of(batch, row, quads, push.code_dim, thread, push.lanes);

    // Of the row's distance, of its distance once scaled, of what rounding explains, and with GAIN the first less that.
    float4 squares = 0;
    for (uint quad = thread % push.lanes; quad < quads; quad += push.lanes) {
        float4 values = load_quad(batch, row, quad, push.code_dim, aligned), scaled = values;
        float4 nearest = load_quad(storage_buffers[push.codes_index], code, quad, push.code_dim, aligned);
        if (push.rescaled != 0) {
            scaled = direction.unit(values) * push.code_length;
            store_quad(storage_buffers[push.scaled_index], row, quad, push.code_dim, aligned, scaled);
        }
        float4 error = values - nearest, scaled_error = scaled - nearest, slack = scaled * push.rounding;
        squares.xyz += float3(dot(error, error), dot(scaled_error, scaled_error), dot(slack, slack));
        squares.w += dot(strict_multiply(error - slack, float4(GAIN)), strict_multiply(error + slack, float4(GAIN)));
    }
    squares = sum_over_lanes<GROUP_SIZE>(squares, thread, push.lanes);
    if (row >= push.rows || thread % push.lanes != 0) return;
    bool is_apart = asuint(squares.y) > asuint(at_most_largest(squares.z));
    bool is_eligible = is_apart && (push.code_length == 0 || squares.z > 0);
    float draw = variate_of(push.first_row + row, load_steps(storage_buffers[push.steps_index]));
    float priority = squares.x / draw;
    if (push.code_length == 0 && squares.x < SMALL) {
        // An eighth of the bits keeps such rows in their order, and below the others.
        is_eligible = is_finite(squares.w) && squares.w > 0;
        priority = asfloat(asuint(squares.w / draw) >> 3);
    }
    store_f32(storage_buffers[push.priorities_index], row, is_eligible ? at_most_largest(priority) : 0);
}
