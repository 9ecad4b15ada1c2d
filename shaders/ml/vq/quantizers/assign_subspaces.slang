// The nearest code in each of many narrow subspaces, as `vq.assign` picks it.
//
// `x` holds a vector for each row and subspace, whose number is row * row_stride + part * part_stride. `labels` gets
// its code at that number, plus part * label_stride, or -1. A subspace whose word of `stopped` is not zero is left out.
//
// With p and q a row and a code less the first code, a first pass finds the group of codes that has the lowest score
// |q|^2 / 2 - p.q. Direct distances then decide within that group, or among all codes if rounding leaves a doubt.
import attributes;
import "../nearest/distance";
import "../nearest/team";
import "../nearest/vectors";
import storage;

[SpecializationConstant] [bounds("1", "16")] const uint code_dim = 4;
[SpecializationConstant] const uint row_format = 0;

struct PushConstants {
    [buffer("f32|f16|bf16", "rows * parts * code_dim")] uint x_index;
    [buffer("f32", "")] [shape("parts, num_codes, code_dim")] uint codebooks_index;
    [buffer("u32", "")] [shape("parts")] uint stopped_index;
    [buffer("i32", "rows * parts")] uint labels_index;
    uint rows;
    uint parts;
    [bounds("1", "1024")] uint num_codes;
    uint row_stride;
    uint part_stride;
    uint label_stride;
    uint first_block;
    uint blocks;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 128, THREAD_ROWS = 4, TILE_CODES = THREADS, QUADS = (code_dim + 3) / 4;
static const uint GROUP_CODES = code_dim <= 4 ? 8 : 4;
// A distance takes at most 18 roundings of one unit in the last place.
static const float ERROR = 1.0 / 262144, UNDERFLOW_ERROR = 1e-30;
// While |p|^2 and the distance are below the first, no score overflows, and no code beyond the second is the nearest.
static const float LARGEST_SQUARE = 1e35, FAR_SQUARE = 1e36, FAR_SCORE = 3e38;

groupshared float4 tile[TILE_CODES * QUADS];  // -q
groupshared float biases[TILE_CODES];         // |q|^2 / 2

struct Vector {
    float4 quads[QUADS];

    __init(Vectors vectors, uint number) {
        [unroll] for (uint quad = 0; quad < QUADS; quad++) quads[quad] = vectors.load(number, 4 * quad);
    }

    uint largest() {
        uint bits = 0;
        [unroll] for (uint quad = 0; quad < QUADS; quad++) bits = max(bits, largest_bits(quads[quad]));
        return bits;
    }

    bool is_same(Vector other) {
        bool same = true;
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            same &= all(asuint(quads[quad]) == asuint(other.quads[quad]));
        return same;
    }

    // As bits, which order as the squared distances do, with NaN last.
    uint distance(Vector other) {
        float sum = 0;
        [unroll] for (uint quad = 0; quad < QUADS; quad++) {
            float4 apart = quads[quad] - other.quads[quad];
            sum = add_products(sum, apart, apart, quad);
        }
        return asuint(sum);
    }
}

float add_products(float sum, float4 left, float4 right, uint quad) {
    [ForceUnroll] for (uint column = 0; column < 4; column++)
        if (4 * quad + column < code_dim) sum = mad(left[column], right[column], sum);
    return sum;
}

// Of all the codes that are within `reach`, the one that `assign` would pick.
uint resolved(DistanceComparer<OneThread> comparer, uint row, Vector values, uint reach) {
    var best = Candidate.none();
    for (uint code = 0; code < push.num_codes; code++) {
        let own = Vector(comparer.codes, code);
        float distance = asfloat(values.distance(own));
        if (asuint(distance) > reach) continue;
        // A subspace of constant columns has only copies of one code, which would each be resolved.
        if (best.code != NO_CODE && own.is_same(Vector(comparer.codes, best.code))) continue;
        var candidate = Candidate.none();
        if (reach != ~0u) candidate = Candidate.of(code, distance, ERROR * distance + UNDERFLOW_ERROR);
        candidate.code = code;
        comparer.offer(row, best, candidate);
    }
    return best.code;
}

// `first_code` starts the group with the lowest score, and `runner_up` is the lowest score outside it.
uint nearest_code(DistanceComparer<OneThread> comparer, uint row, Vector centre, uint first_code, float runner_up) {
    let values = Vector(comparer.rows, row);
    uint best = 0, least = ~0u, second = ~0u;
    [unroll] for (uint own = 0; own < GROUP_CODES; own++) {
        uint code = first_code + own, distance = values.distance(Vector(comparer.codes, min(code, push.num_codes - 1)));
        distance = code < push.num_codes ? distance : ~0u;
        best = distance < least ? code : best;
        second = min(second, max(least, distance));
        least = min(least, distance);
    }
    if (!is_finite(asfloat(values.largest()))) return NO_CODE;
    float distance = asfloat(least), square = asfloat(values.distance(centre));
    uint reach = least < asuint(LARGEST_SQUARE) ? asuint(distance * (1 + 4 * ERROR) + 4 * UNDERFLOW_ERROR) : ~0u;
    // A code that is no farther than `best` has |q| <= |p| + sqrt(distance), and an exact score of at most
    // (distance - |p|^2) / 2. Rounding moves its score by less than code_dim + 5 units in the last place of
    // |q|^2 + |p| |q|, and that bound by as many of (distance + |p|^2) / 2.
    float slack = float(code_dim + 5) / 8388608 * (4 * square + 3 * distance) + UNDERFLOW_ERROR;
    bool is_alone = runner_up > 0.5 * (distance - square) + slack && asuint(square) < asuint(LARGEST_SQUARE);
    if (is_alone && second > reach) return best;
    return resolved(comparer, row, values, reach);
}

[kernel_name("vq_assign_subspaces")] [domain("ml")] [status("internal")]
[work("blocks * 512 * parts * num_codes * code_dim")] [grid("fold(blocks * parts * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint part = folded_group(group, THREADS) % push.parts, block = folded_group(group, THREADS) / push.parts;
    if (block >= push.blocks || load_u32(storage_buffers[push.stopped_index], part) != 0) return;
    let comparer = DistanceComparer<OneThread>(
        Vectors(storage_buffers[push.x_index], row_format, code_dim % 4 == 0, part * push.part_stride, code_dim),
        Vectors(storage_buffers[push.codebooks_index], 0, code_dim % 4 == 0, part * push.num_codes, code_dim),
        METRIC_L2);
    let centre = Vector(comparer.codes, 0);
    uint first_row = (push.first_block + block) * THREAD_ROWS * THREADS + thread, first_codes[THREAD_ROWS];
    float4 values[THREAD_ROWS * QUADS];
    float least[THREAD_ROWS], runners_up[THREAD_ROWS];
    [unroll] for (uint own = 0; own < THREAD_ROWS; own++) {
        let row = Vector(comparer.rows, min(first_row + own * THREADS, push.rows - 1) * push.row_stride);
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            values[own * QUADS + quad] = row.quads[quad] - centre.quads[quad];
        least[own] = runners_up[own] = FAR_SCORE;
        first_codes[own] = 0;
    }

    for (uint first = 0; first < push.num_codes; first += TILE_CODES) {
        let code = Vector(comparer.codes, min(first + thread, push.num_codes - 1));
        uint square = code.distance(centre);
        bool counts = square < asuint(FAR_SQUARE) && is_finite(asfloat(code.largest()));
        counts &= first + thread < push.num_codes;
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            tile[thread * QUADS + quad] = counts ? centre.quads[quad] - code.quads[quad] : float4(0);
        biases[thread] = counts ? 0.5 * asfloat(square) : FAR_SCORE;
        GroupMemoryBarrierWithGroupSync();
        for (uint start = 0; start < min(push.num_codes - first, TILE_CODES); start += GROUP_CODES) {
            float lowest[THREAD_ROWS];
            [unroll] for (uint own = 0; own < THREAD_ROWS; own++) lowest[own] = FAR_SCORE;
            [unroll] for (uint code = 0; code < GROUP_CODES; code++) {
                [unroll] for (uint own = 0; own < THREAD_ROWS; own++) {
                    float score = biases[start + code];
                    [unroll] for (uint quad = 0; quad < QUADS; quad++) {
                        float4 negated = tile[(start + code) * QUADS + quad];
                        score = add_products(score, values[own * QUADS + quad], negated, quad);
                    }
                    lowest[own] = code == 0 ? score : min(lowest[own], score);
                }
            }
            [unroll] for (uint own = 0; own < THREAD_ROWS; own++) {
                first_codes[own] = lowest[own] < least[own] ? first + start : first_codes[own];
                runners_up[own] = min(runners_up[own], max(least[own], lowest[own]));
                least[own] = min(least[own], lowest[own]);
            }
        }
    }

    // One copy of the code serves all the rows. They pass through the first place, so the arrays stay in registers.
    [loop] for (uint turn = 0; turn < THREAD_ROWS && first_row + turn * THREADS < push.rows; turn++) {
        uint row = (first_row + turn * THREADS) * push.row_stride;
        uint code = nearest_code(comparer, row, centre, first_codes[0], runners_up[0]);
        uint label = code == NO_CODE ? NO_CODE : code + part * push.label_stride;
        store_u32(storage_buffers[push.labels_index], row + part * push.part_stride, label);
        [unroll] for (uint own = 1; own < THREAD_ROWS; own++) {
            first_codes[own - 1] = first_codes[own];
            runners_up[own - 1] = runners_up[own];
        }
    }
}
