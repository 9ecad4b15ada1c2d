// Scales each row of an f32 matrix [rows, code_dim] to length 1. A row of zeros stays so, and one with NaN or inf
// becomes NaN. Rows are first scaled by their bits, so that neither huge nor subnormal values are lost.
import attributes;
import quads;
import storage;
import workgroup;

struct PushConstants {
    [buffer("f32", "rows * code_dim")] uint source_index;
    [buffer("f32", "rows * code_dim")] uint result_index;
    uint rows;
    uint code_dim;
    [bounds("1", "256")] uint lanes;  // threads to a row, a power of two
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint FRACTION_BITS = 23, MAGNITUDE = 0x7fffffff, NOT_FINITE = 255, NAN_BITS = 0x7fc00000;

groupshared uint largest_exponents[GROUP_SIZE];

uint4 load(uint row, uint quad) {
    return asuint(load_quad(storage_buffers[push.source_index], row, quad, push.code_dim, push.code_dim % 4 == 0));
}

uint4 exponents_of(uint4 bits) { return max((bits & MAGNITUDE) >> FRACTION_BITS, 1); }

// The values, in units of the last bit of the row's largest. Those that are far too small to count become zero.
float4 in_units(uint4 bits, uint largest_exponent) {
    uint4 exponents = exponents_of(bits), below = largest_exponent - exponents;
    float4 significands = float4((bits & MAGNITUDE) - ((exponents - 1) << FRACTION_BITS));
    float4 scales = asfloat(select(below < 127, (127 - below) << FRACTION_BITS, uint4(0)));
    return asfloat(asuint(significands * scales) | (bits & ~MAGNITUDE));
}

[kernel_name("vq_unit_rows")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(rows * lanes)")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint thread : SV_GroupIndex) {
    uint row = folded_index(id) / push.lanes, lane = thread % push.lanes, exponent = 1;
    uint quads = row < push.rows ? quads_in(push.code_dim) : 0;
    largest_exponents[thread] = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        uint4 exponents = exponents_of(load(row, quad));
        exponent = max(exponent, max(max(exponents.x, exponents.y), max(exponents.z, exponents.w)));
    }
    InterlockedMax(largest_exponents[thread - lane], exponent);
    GroupMemoryBarrierWithGroupSync();
    exponent = largest_exponents[thread - lane];

    float4 squares = 0;
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 units = in_units(load(row, quad), exponent);
        squares += units * units;
    }
    // Any row but one of zeros is at least one unit long.
    float length = sqrt(max(dot(sum_over_lanes(squares, thread, push.lanes), float4(1)), 1));
    for (uint quad = lane; quad < quads; quad += push.lanes) {
        float4 unit = exponent == NOT_FINITE ? asfloat(uint4(NAN_BITS)) : in_units(load(row, quad), exponent) / length;
        store_quad(storage_buffers[push.result_index], row, quad, push.code_dim, push.code_dim % 4 == 0, unit);
    }
}
