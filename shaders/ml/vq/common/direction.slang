// Scales a row of an f32 matrix to length 1. It is first scaled by its bits, so that neither huge nor subnormal
// values are lost.
module direction;

import quads;
import group_size;
import workgroup;

static const uint FRACTION_BITS = 23, MAGNITUDE = 0x7fffffff, NOT_FINITE = 255, NAN_BITS = 0x7fc00000;

groupshared uint largest_exponents[GROUP_SIZE];

uint4 exponents_of(uint4 bits) { return max((bits & MAGNITUDE) >> FRACTION_BITS, 1); }

// The values, in units of the last bit of the row's largest. Those that are far too small to count become zero.
float4 in_units(float4 values, uint largest_exponent) {
    uint4 bits = asuint(values), exponents = exponents_of(bits), below = largest_exponent - exponents;
    float4 significands = float4((bits & MAGNITUDE) - ((exponents - 1) << FRACTION_BITS));
    float4 scales = asfloat(select(below < 127, (127 - below) << FRACTION_BITS, uint4(0)));
    return asfloat(asuint(significands * scales) | (bits & ~MAGNITUDE));
}

public struct Direction {
    public uint exponent = 1;
    public float length = 1;  // in units
    public bool is_zero = false;

    // Four columns of the row, scaled. A row of zeros stays so, and one with NaN or inf becomes NaN.
    public float4 unit(float4 values) {
        return exponent == NOT_FINITE ? asfloat(uint4(NAN_BITS)) : in_units(values, exponent) / length;
    }
}

// `lanes` neighbouring threads share a row. The whole workgroup must call this, once, with no `quads` for idle threads.
public Direction direction_of(RWByteAddressBuffer matrix, uint row, uint quads, uint dim, uint thread, uint lanes) {
    uint lane = thread % lanes, exponent = 1;
    largest_exponents[thread] = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint quad = lane; quad < quads; quad += lanes) {
        uint4 exponents = exponents_of(asuint(load_quad(matrix, row, quad, dim, dim % 4 == 0)));
        exponent = max(exponent, max(max(exponents.x, exponents.y), max(exponents.z, exponents.w)));
    }
    InterlockedMax(largest_exponents[thread - lane], exponent);
    GroupMemoryBarrierWithGroupSync();
    exponent = largest_exponents[thread - lane];

    float4 squares = 0;
    for (uint quad = lane; quad < quads; quad += lanes) {
        float4 units = in_units(load_quad(matrix, row, quad, dim, dim % 4 == 0), exponent);
        squares += units * units;
    }
    // Any row but one of zeros is at least one unit long.
    float total = dot(sum_over_lanes<GROUP_SIZE>(squares, thread, lanes), float4(1));
    return Direction(exponent, sqrt(max(total, 1)), total == 0);
}
