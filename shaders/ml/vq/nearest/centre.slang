// The first pass of a fast assignment: chooses the normalization's centre and scale, and clears its summary.
// Within their limits they affect only speed, so they come from a small sample, by medians that an
// outlier cannot move. If many codes form one tight cluster, the centre goes there, since f16 tells them apart only
// when it is near.
#include "operands.slangh"
import normalization;
import double_float;
import attributes;
import storage;

static const uint THREADS = 256;
static const uint SAMPLES = 27, LANES = 8;
// A typical code is scaled to about 1, unless that would take the far vectors beyond this power of two.
static const int CEILING_EXPONENT = 11;
// Scaled further up, the subnormals that a device flushes would count. Scaled further down, a value
// whose centring overflows might not be far away.
static const int SMALLEST_EXPONENT = -96, LARGEST_EXPONENT = 80;
// Clusters are looked for on this many values of each code, and only if the codes have at least half as many.
static const uint PROBES = 32, MIN_CLUSTER_SAMPLES = 4;
// Two samples are in one cluster if a third of the others are this many times farther, in squared distance.
static const float APART = 16;

struct PushConstants {
    OPERAND_FIELDS;
    [buffer("u32", "")] [shape("68 + padded_dim")] uint normalization_index;
    uint padded_dim;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

groupshared float squares[SAMPLES * LANES];
groupshared float factors[SAMPLES];
// As bits: the farthest value from the centre in each of three samples, then the codes' typical one.
groupshared uint spreads[4];
groupshared float probes[SAMPLES][PROBES + 1];
groupshared float gaps[SAMPLES][SAMPLES];
groupshared uint neighbours[SAMPLES];  // a bit for each sample

uint sample(uint number, uint samples, uint count) { return (2 * number + 1) * count / (2 * samples); }

float finite_or_zero(float value) { return is_finite(value) ? value : 0; }

float median(float a, float b, float c) { return max(min(a, b), min(max(a, b), c)); }

// Near the median: that of three medians of three medians of three.
float middle(float values[SAMPLES]) {
    [ForceUnroll] for (uint place = 0; place < 9; place++)
        values[place] = median(values[place], values[place + 9], values[place + 18]);
    [ForceUnroll] for (uint place = 0; place < 3; place++)
        values[place] = median(values[place], values[place + 3], values[place + 6]);
    return median(values[0], values[1], values[2]);
}

// The factors that make the sampled codes unit vectors.
void measure(Vectors codes, uint thread) {
    if (thread < SAMPLES * LANES) {
        float square = 0;
        for (uint offset = thread % LANES; offset < push.code_dim; offset += LANES) {
            float value = codes.load_one(sample(thread / LANES, SAMPLES, push.num_codes), offset);
            square += value * value;
        }
        squares[thread] = square;
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread < SAMPLES) {
        float square = 0;
        for (uint lane = 0; lane < LANES; lane++) square += squares[thread * LANES + lane];
        factors[thread] = is_safe_square(square) ? rsqrt(square) : 0;
    }
}

float sampled_value(Vectors codes, uint number, uint offset) {
    float value = codes.load_one(sample(number, SAMPLES, push.num_codes), offset);
    return finite_or_zero(metric == METRIC_COSINE ? value * factors[number] : value);
}

// A bit for each sample in the largest cluster, or none.
uint find_cluster(Vectors codes, uint thread) {
    if (push.code_dim < PROBES / 2 || push.num_codes < SAMPLES) return 0;
    [ForceUnroll] for (uint first = 0; first < SAMPLES; first += THREADS / PROBES) {
        uint number = min(first + thread / PROBES, SAMPLES - 1), probe = thread % PROBES;
        float value = sampled_value(codes, number, probe * push.code_dim / PROBES);
        if (first + thread / PROBES < SAMPLES) probes[number][probe] = value;
    }
    if (thread < SAMPLES) neighbours[thread] = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint pair = thread; pair < SAMPLES * SAMPLES; pair += THREADS) {
        float gap = 0;
        [ForceUnroll] for (uint probe = 0; probe < PROBES; probe++) {
            float difference = probes[pair / SAMPLES][probe] - probes[pair % SAMPLES][probe];
            gap += difference * difference;
        }
        gaps[pair / SAMPLES][pair % SAMPLES] = gap;
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint pair = thread; pair < SAMPLES * SAMPLES; pair += THREADS) {
        uint own = pair / SAMPLES, farther = 0;
        [ForceUnroll] for (uint other = 0; other < SAMPLES; other++)
            farther += uint(gaps[own][other] > APART * gaps[own][pair % SAMPLES]);
        if (farther >= SAMPLES / 3) InterlockedOr(neighbours[own], 1u << (pair % SAMPLES));
    }
    GroupMemoryBarrierWithGroupSync();
    uint best = 0;
    [ForceUnroll] for (uint own = 0; own < SAMPLES; own++)
        best = max(best, (countbits(neighbours[own]) << SAMPLES) | neighbours[own]);
    return (best >> SAMPLES) >= MIN_CLUSTER_SAMPLES ? best % (1u << SAMPLES) : 0;
}

float mean_of(float values[SAMPLES], uint members) {
    float mean = 0, share = 1.0 / countbits(members);
    [ForceUnroll] for (uint number = 0; number < SAMPLES; number++)
        mean += ((members >> number) & 1) != 0 ? share * values[number] : 0;
    return finite_or_zero(mean);
}

[kernel_name("vq_assign_centre")] [domain("ml")] [status("internal")]
[grid("256")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint thread : SV_GroupIndex) {
    let normalization = storage_buffers[push.normalization_index];
    let rows = ROW_VECTORS;
    let codes = CODE_VECTORS;
    if (thread < 4) spreads[thread] = 0;
    if (thread < SUMMARY_WORDS) store_u32(normalization, thread, 0);
    if (metric == METRIC_COSINE) measure(codes, thread);
    GroupMemoryBarrierWithGroupSync();

    uint cluster = find_cluster(codes, thread);
    float4 spread = 0;
    for (uint offset = thread; offset < push.code_dim; offset += THREADS) {
        float values[SAMPLES];
        [ForceUnroll] for (uint number = 0; number < SAMPLES; number++)
            values[number] = sampled_value(codes, number, offset);
        float centre = cluster != 0 ? mean_of(values, cluster) : middle(values);
        store_f32(normalization, CENTRE + offset, centre);
        [ForceUnroll] for (uint number = 0; number < 9; number++) {
            float far = metric == METRIC_L2 ? rows.load_one(sample(number, 9, push.rows), offset) : values[3 * number];
            spread[number % 3] = max(spread[number % 3], finite_or_zero(abs(far - centre)));
        }
        [ForceUnroll] for (uint number = 0; number < SAMPLES; number++) values[number] = abs(values[number] - centre);
        spread.w = max(spread.w, middle(values));
    }
    for (uint offset = push.code_dim + thread; offset < push.padded_dim; offset += THREADS)
        store_f32(normalization, CENTRE + offset, 0);
    [ForceUnroll] for (uint part = 0; part < 4; part++) InterlockedMax(spreads[part], asuint(spread[part]));
    GroupMemoryBarrierWithGroupSync();

    if (thread != 0) return;
    float typical = asfloat(spreads[3]);
    float farthest = median(asfloat(spreads[0]), asfloat(spreads[1]), asfloat(spreads[2]));
    if (metric == METRIC_COSINE) farthest = 2;
    int exponent = min(-exponent_of(typical), CEILING_EXPONENT - exponent_of(farthest));
    if (max(typical, farthest) == 0) exponent = 0;
    store_f32(normalization, SCALE, power_of_two(clamp(exponent, SMALLEST_EXPONENT, LARGEST_EXPONENT)));
}
