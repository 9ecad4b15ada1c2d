// The second pass of a fast assignment: writes the rounded vectors of the codes, negated, and of the rows,
// and measures how far each is from its exact value.
//
// With `half_vectors` they are f16, for the cooperative screen: rows as [count / 16, padded_dim / 16, 16, 16], which
// is whole matrices, and codes as [count / 16, padded_dim / 8, 16, 8]. Otherwise they are f32
// [count / 128, padded_dim, 128], for the portable screen. `biases` gets half of each code's squared norm, and after
// those each one's norm and error. `row_facts` gets four words a row: its norm, error, kind and a clearance of 0.
#include "operands.slangh"
#include "rounded.slangh"
import normalization;
import double_float;
import attributes;
import storage;
import summation;

// Four threads share a vector, and each takes eight values at a time.
static const uint THREADS = 256, LANES = 4, VECTORS = THREADS / LANES;
static const float ROUNDING = 1.0 / 16777216;
// A row's length does not change which code has the highest dot product, so all get this one.
static const float DOT_ROW_NORM = 256;

[SpecializationConstant] const bool half_vectors = false;

struct PushConstants {
    OPERAND_FIELDS;
    ROUNDED_FIELDS("(half_vectors ? 2 : 1)");
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Two sums of squares, and the bits of two largest magnitudes.
struct Measures {
    float2 squares;
    uint2 largest;
};

struct Facts {
    float square;
    float error;
    uint kind;
};

groupshared Measures partial_measures[THREADS];
groupshared uint summary[SUMMARY_WORDS];

RoundingFormat rounding_format() { return half_vectors ? RoundingFormat.f16() : RoundingFormat.f32(); }

Measures combine_lanes(Measures own, uint thread) {
    partial_measures[thread] = own;
    GroupMemoryBarrierWithGroupSync();
    Measures total = {};
    [ForceUnroll] for (uint lane = 0; lane < LANES; lane++) {
        Measures part = partial_measures[thread / LANES * LANES + lane];
        total = Measures(total.squares + part.squares, max(total.largest, part.largest));
    }
    GroupMemoryBarrierWithGroupSync();
    return total;
}

// Rounds by the bits, since a device may choose how it rounds to f16. What is out of range becomes zero.
float4 round_to_format(float4 value) {
    uint4 bits = asuint(value), magnitude = bits & 0x7fffffff;
    if (half_vectors) bits = bits + 0x1000 & 0xffffe000;
    uint smallest = asuint(rounding_format().smallest), largest = asuint(rounding_format().largest);
    return asfloat(select(magnitude - smallest < largest - smallest, bits, uint4(0)));
}

void store_rounded(RWByteAddressBuffer target, uint place, uint offset, float4 values[2], bool is_code) {
    uint panel = panel_rows(half_vectors), run = !half_vectors ? 1 : is_code ? 8 : 16;
    uint first = (place / panel * push.padded_dim + offset / run * run) * panel + place % panel * run + offset % run;
    if (half_vectors) {
        uint4 words = uint4(
            pack_f16x2(values[0].xy), pack_f16x2(values[0].zw), pack_f16x2(values[1].xy), pack_f16x2(values[1].zw));
        store_u32x4(target, first / 2, words);
        return;
    }
    [ForceUnroll] for (uint part = 0; part < 8; part++)
        store_f32(target, first + part * panel, values[part / 4][part % 4]);
}

Facts write_rounded(Vectors vectors, uint number, RWByteAddressBuffer target, uint place, bool is_code, uint thread) {
    let normalization = storage_buffers[push.normalization_index];
    bool is_centred = is_code || metric != METRIC_DOT, is_unit = metric == METRIC_COSINE || !is_centred;
    float scale = is_centred ? load_f32(normalization, SCALE) : DOT_ROW_NORM, factor = 1;
    uint lane = thread % LANES, kind = ORDINARY;
    if (is_unit) {
        float4 squares = 0;
        for (uint offset = lane * 4; offset < push.code_dim; offset += LANES * 4) {
            float4 value = vectors.load(number, offset);
            squares += value * value;
        }
        float square = combine_lanes(Measures(float2(sum_of(squares), 0), uint2(0)), thread).squares.x;
        if (is_safe_square(square)) factor = rsqrt(square);
        else kind = UNMEASURED;
    }

    Measures measures = {};
    for (uint offset = lane * 8; offset < push.padded_dim; offset += LANES * 8) {
        float4 rounded[2];
        [ForceUnroll] for (uint part = 0; part < 2; part++) {
            float4 value = vectors.load(number, offset + 4 * part), exact = value * factor;
            if (is_centred) exact = strict_subtract(exact, load_f32x4(normalization, CENTRE + offset + 4 * part));
            exact *= is_code ? -scale : scale;
            rounded[part] = round_to_format(exact);
            float4 lost = exact - rounded[part];
            measures.squares += float2(dot(rounded[part], rounded[part]), dot(lost, lost));
            measures.largest = max(measures.largest, uint2(largest_bits(value), largest_bits(exact)));
        }
        store_rounded(target, place, offset, rounded, is_code);
    }
    measures = combine_lanes(measures, thread);

    if (!is_finite(asfloat(measures.largest.x))) kind = NOT_FINITE;
    else if (is_unit && measures.largest.x == 0) kind = ZERO;
    else if (kind == ORDINARY && measures.largest.y >= asuint(rounding_format().largest)) kind = TOO_FAR;
    // The rounding to the rounded vector, then that of the centring, of the division by the norm, and underflow.
    float2 norms = sqrt(measures.squares);
    float norm_roundings = is_unit ? float(push.code_dim / 16 + 16) : 0;
    float error = 1.01 * norms.y + ROUNDING * (2 * norms.x + norm_roundings * scale) + 1e-9;
    return Facts(measures.squares.x, error, kind);
}

// The portable screen gives a thread every 16th code of a panel, and reads them four at a time.
uint place_of_code(uint code) {
    return half_vectors ? code : code / 64 * 64 + code % 16 * 4 + code / 16 % 4;
}

// A plain load would race with the other workgroups' atomics.
uint load_atomically(RWByteAddressBuffer buffer, uint word) {
    let words = __getEquivalentStructuredBuffer<uint>(buffer);
    return spirv_asm { result:$$uint = OpAtomicLoad &words[word] Device None };
}

// Adds one word of this workgroup's summary to that of all the codes.
void publish(uint word) {
    let normalization = storage_buffers[push.normalization_index];
    uint value = summary[word], seen = load_atomically(normalization, word);
    for (uint lower = LARGEST + word % 2; lower < word; lower += 2) value = max(value, summary[lower]);
    // A word only grows, so an old value of it is enough to spare most of the atomics.
    if (word == OMISSIONS) normalization.InterlockedOr(word * 4, value);
    else if (value > seen) normalization.InterlockedMax(word * 4, value);
}

void prepare_code(uint code, uint thread) {
    let codes = CODE_VECTORS;
    if (thread < SUMMARY_WORDS) summary[thread] = 0;
    uint place = place_of_code(code);
    let target = storage_buffers[push.rounded_codes_index];
    Facts facts = write_rounded(codes, min(code, push.num_codes - 1), target, place, true, thread);
    if (thread % LANES == 0) {
        uint kind = code < push.num_codes ? facts.kind : NOT_FINITE;
        float bias = metric == METRIC_DOT ? 0 : facts.square / 2, norm = sqrt(facts.square);
        let biases = storage_buffers[push.biases_index];
        store_f32(biases, place, kind == ORDINARY ? bias : OMITTED);
        store_u32x2(biases, push.padded_codes + 2 * code, asuint(float2(norm, facts.error)));
        if (kind != NOT_FINITE) InterlockedMax(summary[FIRST_FINITE], ~code);
        if (kind == ORDINARY) {
            InterlockedMax(summary[LARGEST + 2 * norm_class(norm)], asuint(norm));
            InterlockedMax(summary[LARGEST + 2 * norm_class(norm) + 1], asuint(facts.error));
            float excess = facts.error - rounding_format().relative_error * norm;
            if (excess > 0) InterlockedMax(summary[LARGEST_EXCESS], asuint(excess));
        } else if (kind != NOT_FINITE) {
            InterlockedOr(summary[OMISSIONS], kind);
        }
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread < SUMMARY_WORDS) publish(thread);
}

void prepare_row(uint row, uint thread) {
    let rows = ROW_VECTORS;
    let target = storage_buffers[push.rounded_rows_index];
    Facts facts = write_rounded(rows, min(row, push.rows - 1), target, row, false, thread);
    uint4 words = uint4(asuint(sqrt(facts.square)), asuint(facts.error), facts.kind, 0);
    if (thread % LANES == 0) store_u32x4(storage_buffers[push.row_facts_index], 4 * row, words);
}

[kernel_name("vq_assign_prepare")] [domain("ml")] [status("internal")]
[grid("fold(4 * (padded_codes + padded_rows))")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint first = folded_group(workgroup, THREADS) * VECTORS;
    uint number = first + thread / LANES;
    if (first < push.padded_codes) prepare_code(number, thread);
    else if (first < push.padded_codes + push.padded_rows) prepare_row(number - push.padded_codes, thread);
}
