// The sweep in f32. A team of `lanes` threads reads `team_rows` rows side by side, and the workgroup's teams a tile.
// Their sums pass through shared memory, after which each row of the tile has a thread of its own.
#include "sweep.slangh"

[SpecializationConstant] const uint threads = 128;
[SpecializationConstant] const uint lanes = 8;
[SpecializationConstant] const uint team_rows = 8;  // at most `lanes`

struct PushConstants {
    SWEEP_FIELDS;
    [bounds("1", "1024")] uint columns;  // divides the rows of a tile, and those divide split_codes
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint TEAMS = threads / lanes, TILE_ROWS = TEAMS * team_rows, QUADS = wide ? 2 : 1;
static const uint PITCH = lanes | 1;  // odd, so that the rows start in different banks

groupshared uint lines[TILE_ROWS * PITCH > 2 * threads ? TILE_ROWS * PITCH : 2 * threads];

// For each of this thread's rows: its part of the sum with each query, and last of the row's squares.
static float sums[(group_rows + 1) * team_rows];

// Of the row that this thread owns.
float total(uint sum, uint thread) {
    if (lanes == 1) return sums[sum];
    GroupMemoryBarrierWithGroupSync();
    [unroll] for (uint row = 0; row < team_rows; row++) {
        if (thread < TEAMS * lanes)
            lines[(row * TEAMS + thread / lanes) * PITCH + thread % lanes] = asuint(sums[sum * team_rows + row]);
    }
    GroupMemoryBarrierWithGroupSync();
    float result = 0;
    [unroll] for (uint lane = 0; lane < lanes; lane++)
        result += asfloat(lines[min(thread, TILE_ROWS - 1) * PITCH + lane]);
    return result;
}

void load(Vectors vectors, uint number, uint offset, out float4 values[2]) {
    if (wide) load_eight(vectors, vectors.format != WORD, number, offset, values);
    else values[0] = values[1] = vectors.load(number, offset);
}

QueryTerms terms_of(uint query, float error, uint thread) {
    float square = 0;
    for (uint offset = 4 * (thread % lanes); offset < push.code_dim; offset += 4 * lanes) {
        float4 values = ROW_VECTORS.load(min(query, push.rows - 1), offset);
        square = add_products(square, values, values);
    }
    [unroll] for (uint row = 0; row < team_rows; row++) sums[row] = square;
    square = total(0, thread);
    return QueryTerms.of(metric, square, sqrt(square), 1, error);
}

static float4 codes[2 * team_rows];

// For l2 the sums are of squared differences, which no offset of the data spoils.
void add_up(uint first_query, uint first_row, uint thread) {
    [unroll] for (uint sum = 0; sum < (group_rows + 1) * team_rows; sum++) sums[sum] = 0;
    uint team = min(thread / lanes, TEAMS - 1);
    for (uint offset = 4 * QUADS * (thread % lanes); offset < push.code_dim; offset += 4 * QUADS * lanes) {
        float4 values[2];
        [unroll] for (uint row = 0; row < team_rows; row++) {
            load(CODE_VECTORS, min(first_row + row * TEAMS + team, push.num_codes - 1), offset, values);
            codes[2 * row] = values[0];
            codes[2 * row + 1] = values[1];
        }
        [unroll] for (uint query = 0; query < group_rows + uint(metric != METRIC_L2); query++) {
            if (query < group_rows) load(ROW_VECTORS, min(first_query + query, push.rows - 1), offset, values);
            [unroll] for (uint row = 0; row < team_rows; row++)
                [unroll] for (uint quad = 0; quad < QUADS; quad++) {
                    float4 code = codes[2 * row + quad], other = query < group_rows ? values[quad] : code;
                    if (metric == METRIC_L2) code = other = code - other;
                    sums[query * team_rows + row] = add_products(sums[query * team_rows + row], code, other);
                }
        }
    }
}

void write_keys(uint2 lowest, uint query, Share share, uint thread) {
    GroupMemoryBarrierWithGroupSync();
    lines[thread] = lowest.x;
    lines[threads + thread] = lowest.y;
    GroupMemoryBarrierWithGroupSync();
    if (thread >= push.columns || query >= push.rows) return;
    for (uint other = thread + push.columns; other < TILE_ROWS; other += push.columns) {
        keep_two_lowest(lowest, lines[other]);
        lowest.y = min(lowest.y, lines[threads + other]);
    }
    uint bin = (query * share.parts + share.part) * push.columns + thread;
    store_u32x2(storage_buffers[push.keys_index], 2 * bin, lowest);
}

static QueryTerms queries[group_rows];
static uint2 lowest[group_rows];

[kernel_name("vq_search_sweep")] [domain("ml")] [variant("portable")] [status("internal")]
[work(PAIR_WORK)] [grid("fold(" SWEEP_GROUPS " * threads)")]
[shader("compute")] [numthreads(threads, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    let share = Share(folded_group(workgroup, threads), push.rows, push.num_codes, push.split_codes);
    if (share.part >= share.parts) return;
    float error = sum_error(push.code_dim / lanes + 8 + lanes);
    [unroll] for (uint query = 0; query < group_rows; query++) {
        lowest[query] = NO_KEY;
        if (metric != METRIC_L2) queries[query] = terms_of(share.first_query + query, error, thread);
    }
    for (uint first = share.first_row; first < share.end_row; first += TILE_ROWS) {
        add_up(share.first_query, first, thread);
        uint row = first + thread, position = (row - share.first_row) / push.columns;
        var terms = RowTerms(0, 0, ~position_mask(push.split_codes / push.columns), position);
        bool exists = thread < TILE_ROWS && row < share.end_row;
        if (!exists) terms.added_bits = NO_KEY;
        if (metric != METRIC_L2) {
            float square = total(group_rows, thread);
            terms.weight = rsqrt(square);
            terms.error = error * square * terms.weight;
            if (exists && !is_safe_square(square)) terms.distrust(CODE_VECTORS, row);
        }
        [unroll] for (uint query = 0; query < group_rows; query++) {
            float sum = total(query, thread);
            // A sum of squares that has overflowed, or is of a row that is not finite, counts as the largest safe one.
            float least = asfloat(min(asuint(sum), asuint(1e36))) * (1 - error) - UNDERFLOW_ERROR;
            uint key = metric == METRIC_L2 ? terms.key_of(least) : terms.key(metric, queries[query], sum);
            keep_two_lowest(lowest[query], key);
        }
    }
    [unroll] for (uint query = 0; query < group_rows; query++)
        write_keys(lowest[query], share.first_query + query, share, thread);
}
