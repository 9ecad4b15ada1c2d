// Before a cooperative sweep: picks a centre and a scale from a few rows of the base, and centres, scales and rounds
// the queries. A workgroup takes one query, and each finds the same centre. Any would give the right neighbours.
#include "../nearest/operands.slangh"
import keys;
import rounding;
import attributes;
import storage;
import workgroup;

static const uint THREADS = 256, OWN_QUADS = 4;  // for up to 4,096 values
static const uint SAMPLES = 12;

struct PushConstants {
    OPERAND_FIELDS;
    [buffer("f16", "padded_rows * padded_dim")] uint rounded_index;
    [buffer("f32", "4 + padded_dim + 4 * padded_rows")] uint terms_index;
    uint padded_rows;
    [bounds("16", "4096")] uint padded_dim;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// With zero for a value that is huge or not finite.
float4 sample(uint number, uint offset) {
    float4 values = CODE_VECTORS.load((2 * number + 1) * push.num_codes / (2 * SAMPLES), offset);
    return select((asuint(values) & 0x7fffffff) < asuint(1e15), values, float4(0));
}

float4 median(float4 a, float4 b, float4 c) { return max(min(a, b), min(max(a, b), c)); }

float4 median_from(uint first, uint offset) {
    return median(sample(first, offset), sample(first + 4, offset), sample(first + 8, offset));
}

// The power of two that brings the middle one of three rows to about SCALED_LENGTH.
float scale_for(float3 squares) {
    float square = median(squares.x, squares.y, squares.z).x;
    if (square < 1e-24) square = max(max(squares.x, squares.y), squares.z);
    return square < 1e-24 ? 1 : asfloat(asuint(SCALED_LENGTH * rsqrt(square)) & 0x7f800000);
}

[kernel_name("vq_search_round_queries")] [domain("ml")] [status("internal")]
[grid("fold(padded_rows * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint query = folded_group(workgroup, THREADS);
    if (query >= push.padded_rows) return;
    float4 centres[OWN_QUADS] = {}, values[OWN_QUADS] = {}, squares = 0;
    [ForceUnroll] for (uint own = 0; own < OWN_QUADS; own++) {
        uint offset = 4 * (own * THREADS + thread);
        if (offset >= push.code_dim) continue;
        if (metric == METRIC_L2)
            centres[own] = median(median_from(0, offset), median_from(1, offset), median_from(3, offset));
        values[own] = ROW_VECTORS.load(min(query, push.rows - 1), offset) - centres[own];
        squares.w += dot(values[own], values[own]);
        [ForceUnroll] for (uint other = 0; other < 3; other++) {
            float4 row = sample(4 * other + 2, offset) - centres[own];
            squares[other] += dot(row, row);
        }
    }
    squares = workgroup_sum<THREADS>(squares, thread);

    let terms = Terms(storage_buffers[push.terms_index], push.padded_dim);
    float scale = scale_for(squares.xyz), length = sqrt(max(squares.w, 1e-24));
    [ForceUnroll] for (uint own = 0; own < OWN_QUADS; own++) {
        uint offset = 4 * (own * THREADS + thread);
        if (offset >= push.padded_dim) continue;
        // To the nearest f16, which packing alone does not promise.
        float4 rounded = asfloat(asuint(values[own] * (SCALED_LENGTH / length)) + 0x1000 & 0xffffe000);
        store_x4<F16>(storage_buffers[push.rounded_index], rounded_at(query, offset, push.padded_dim), rounded);
        if (query == 0) terms.set_centre(offset, centres[own] * scale);
    }
    if (thread != 0) return;
    if (query == 0) terms.set_scale(scale);
    float error = sum_error(push.padded_dim);
    terms.set_query(query, QueryTerms.of(metric, squares.w, length, length / SCALED_LENGTH / scale, error));
}
