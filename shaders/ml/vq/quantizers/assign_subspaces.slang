// The nearest code in each of many narrow subspaces, as `vq.assign` picks it.
//
// `x` holds a vector for each row and subspace, whose number is row * row_stride + part * part_stride. `labels` gets
// its code at that number, plus part * label_stride, or -1. A subspace whose word of `stopped` is not zero is left out.
//
// A first pass keeps the least distance of each group of codes. Only the best group is then searched, unless another
// comes within rounding of it.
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

static const uint THREADS = 128, THREAD_ROWS = 4, GROUP_CODES = 8, TILE_CODES = THREADS;
static const uint QUADS = (code_dim + 3) / 4;
// A distance takes at most 18 roundings of one unit in the last place.
static const float ERROR = 1.0 / 262144, UNDERFLOW_ERROR = 1e-30, LARGEST_DISTANCE = 1e36;

groupshared float4 tile[TILE_CODES * QUADS];

float add_squares(float sum, float4 difference, uint quad) {
    [ForceUnroll] for (uint column = 0; column < 4; column++)
        if (4 * quad + column < code_dim) sum = mad(difference[column], difference[column], sum);
    return sum;
}

// Distances are kept as bits, which order as they do, with NaN last.
struct Ranking {
    uint4 least;
    uint4 runner_up;
    uint4 first_code;  // of the group that has the least

    [mutating]
    void offer(uint4 distances, uint code) {
        first_code = select(distances < least, uint4(code), first_code);
        runner_up = min(runner_up, max(least, distances));
        least = min(least, distances);
    }
}

bool are_equal(Vectors codes, uint one, uint other) {
    bool is_same = true;
    [unroll] for (uint quad = 0; quad < QUADS; quad++)
        is_same &= all(asuint(codes.load(one, 4 * quad)) == asuint(codes.load(other, 4 * quad)));
    return is_same;
}

uint nearest_code(DistanceComparer<OneThread> comparer, uint row, uint least, uint runner_up, uint first_code) {
    float4 values[QUADS];
    [unroll] for (uint quad = 0; quad < QUADS; quad++) values[quad] = comparer.rows.load(row, 4 * quad);
    uint largest = 0;
    [unroll] for (uint quad = 0; quad < QUADS; quad++) largest = max(largest, largest_bits(values[quad]));
    if (!is_finite(asfloat(largest))) return NO_CODE;
    bool is_known = least < asuint(LARGEST_DISTANCE);
    uint reach = is_known ? asuint(asfloat(least) * (1 + 4 * ERROR) + 4 * UNDERFLOW_ERROR) : ~0u;
    uint end = runner_up > reach ? min(first_code + GROUP_CODES, push.num_codes) : push.num_codes;
    var best = Candidate.none();
    for (uint code = runner_up > reach ? first_code : 0; code < end; code++) {
        float distance = 0;
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            distance = add_squares(distance, values[quad] - comparer.codes.load(code, 4 * quad), quad);
        if (asuint(distance) > reach) continue;
        // A subspace of constant columns has only copies of one code, which would each be resolved.
        if (best.code != NO_CODE && are_equal(comparer.codes, best.code, code)) continue;
        var candidate = is_known ? Candidate.of(code, distance, ERROR * distance + UNDERFLOW_ERROR) : Candidate.none();
        candidate.code = code;
        comparer.offer(row, best, candidate);
    }
    return best.code;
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
    uint4 rows = (push.first_block + block) * THREAD_ROWS * THREADS + thread + THREADS * uint4(0, 1, 2, 3);
    float4 values[THREAD_ROWS * QUADS];
    [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++)
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            values[own * QUADS + quad] = comparer.rows.load(min(rows[own], push.rows - 1) * push.row_stride, 4 * quad);

    var ranking = Ranking(uint4(~0u), uint4(~0u), uint4(0));
    for (uint first = 0; first < push.num_codes; first += TILE_CODES) {
        GroupMemoryBarrierWithGroupSync();
        // Copies of the last code fill up its group.
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            tile[thread * QUADS + quad] = comparer.codes.load(min(first + thread, push.num_codes - 1), 4 * quad);
        GroupMemoryBarrierWithGroupSync();
        for (uint start = 0; start < min(push.num_codes - first, TILE_CODES); start += GROUP_CODES) {
            uint4 least = ~0u;
            [unroll] for (uint code = 0; code < GROUP_CODES; code++) {
                float4 distances = 0;
                [unroll] for (uint quad = 0; quad < QUADS; quad++) {
                    float4 center = tile[(start + code) * QUADS + quad];
                    [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++)
                        distances[own] = add_squares(distances[own], values[own * QUADS + quad] - center, quad);
                }
                least = min(least, asuint(distances));
            }
            ranking.offer(least, first + start);
        }
    }

    [loop] for (uint own = 0; own < THREAD_ROWS && rows[own] < push.rows; own++) {
        uint row = rows[own] * push.row_stride;
        uint code = nearest_code(comparer, row, ranking.least[own], ranking.runner_up[own], ranking.first_code[own]);
        uint label = code == NO_CODE ? NO_CODE : code + part * push.label_stride;
        store_u32(storage_buffers[push.labels_index], row + part * push.part_stride, label);
    }
}
