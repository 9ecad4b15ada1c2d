// Sums across a workgroup of 256 threads, in a fixed order. Every thread must make each call.
module workgroup;

public static const uint GROUP_SIZE = 256;
static const uint SPAN = 16;  // the square root of GROUP_SIZE

groupshared float4 float_terms[GROUP_SIZE];
groupshared uint integer_terms[GROUP_SIZE];
groupshared uint span_totals[SPAN];

// The sum over each `lanes` neighbouring threads, where `lanes` is a power of two.
public float4 sum_over_lanes(float4 term, uint thread, uint lanes) {
    float_terms[thread] = term;
    for (uint stride = lanes / 2; stride > 0; stride /= 2) {
        GroupMemoryBarrierWithGroupSync();
        if (thread % lanes < stride) float_terms[thread] += float_terms[thread + stride];
    }
    GroupMemoryBarrierWithGroupSync();
    float4 sum = float_terms[thread - thread % lanes];
    GroupMemoryBarrierWithGroupSync();
    return sum;
}

// The sum over the threads before this one. A kernel may call it only once.
public uint sum_before(uint term, uint thread, out uint total) {
    integer_terms[thread] = term;
    GroupMemoryBarrierWithGroupSync();
    uint before = 0;
    for (uint other = thread - thread % SPAN; other < thread; other++) before += integer_terms[other];
    if (thread % SPAN == SPAN - 1) span_totals[thread / SPAN] = before + term;
    GroupMemoryBarrierWithGroupSync();
    total = 0;
    for (uint span = 0; span < SPAN; span++) {
        if (span == thread / SPAN) before += total;
        total += span_totals[span];
    }
    return before;
}
