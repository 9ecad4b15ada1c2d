// Picks one seed of greedy k-means++ in every subspace, in two passes. The seeds are counted on the device, so that
// each takes the same pair of dispatches.
//
// A row's gap is its squared distance to the nearest seed, and its cost is that times its weight.
// `vq_try_subspace_seeds` narrows the gaps by the last seed, and adds up the costs by blocks, supposing in turn that
// each of eight trial rows were the next one.
// `vq_pick_subspace_seeds` keeps the trial with the least total, and draws the next eight in proportion to the costs
// that it leaves.
//
// `trials` has the eight trial rows, the last seed's row and the count of seeds. It starts with the first seed's row
// in all nine places, and `gaps` with the largest float. `uniforms` are in [0, 1).
import attributes;
import "../common/quads";
import storage;

[SpecializationConstant] [bounds("1", "16")] const uint code_dim = 4;
[SpecializationConstant] const bool weighted = false;

struct PushConstants {
    [buffer("f32", "")] [shape("parts, rows, code_dim")] uint x_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "")] [shape("parts, num_codes, 8")] uint uniforms_index;
    [buffer("u32", "")] [shape("parts, 10")] uint trials_index;
    [buffer("f32", "")] [shape("parts, rows")] uint gaps_index;
    [buffer("f32", "")] [shape("parts, 8, ceil_div(rows, 1024)")] uint block_costs_index;
    [buffer("f32", "")] [shape("parts, num_codes, code_dim")] uint codebooks_index;
    uint parts;
    uint rows;
    uint num_codes;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint TRIALS = 8, LAST_SEED = TRIALS, SEED_COUNT = TRIALS + 1, TRIAL_WORDS = TRIALS + 2;
static const uint BLOCK_ROWS = 1024, QUADS = (code_dim + 3) / 4;

uint block_count() { return (push.rows + BLOCK_ROWS - 1) / BLOCK_ROWS; }

uint load_trials(uint part, uint word) {
    return load_u32(storage_buffers[push.trials_index], part * TRIAL_WORDS + word);
}

float4 load_x(uint part, uint row, uint quad) {
    return load_quad(storage_buffers[push.x_index], part * push.rows + row, quad, code_dim, code_dim % 4 == 0);
}

float load_gap(uint part, uint row) { return load_f32(storage_buffers[push.gaps_index], part * push.rows + row); }
float weight_of(uint row) { return weighted ? load_f32(storage_buffers[push.weights_index], row) : 1; }

float add_squares(float sum, float4 apart, uint quad) {
    [ForceUnroll] for (uint column = 0; column < 4; column++)
        if (4 * quad + column < code_dim) sum = mad(apart[column], apart[column], sum);
    return sum;
}

static const uint TRY_THREADS = 64;

groupshared float4 seeds[(TRIALS + 1) * QUADS];
groupshared float thread_costs[TRIALS][TRY_THREADS + 1];  // padded against bank conflicts

[kernel_name("vq_try_subspace_seeds")] [domain("ml")] [status("internal")]
[grid("fold(parts * ceil_div(rows, 1024) * 64)")] [work("9 * parts * rows * code_dim")]
[shader("compute")] [numthreads(TRY_THREADS, 1, 1)]
void try_seeds(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint number = folded_group(group, TRY_THREADS), part = number / block_count(), block = number % block_count();
    if (part >= push.parts) return;
    if (thread < (TRIALS + 1) * QUADS) seeds[thread] = load_x(part, load_trials(part, thread / QUADS), thread % QUADS);
    GroupMemoryBarrierWithGroupSync();
    float totals[TRIALS] = {};
    uint end = min((block + 1) * BLOCK_ROWS, push.rows);
    [loop] for (uint first = block * BLOCK_ROWS + thread; first < end; first += 4 * TRY_THREADS) {
        uint4 rows = first + TRY_THREADS * uint4(0, 1, 2, 3);
        float4 distances[TRIALS + 1] = {}, gaps = 0, weights = 0;
        [ForceUnroll] for (uint own = 0; own < 4; own++) {
            if (rows[own] < end) {
                gaps[own] = load_gap(part, rows[own]);
                weights[own] = weight_of(rows[own]);
            }
        }
        [unroll] for (uint quad = 0; quad < QUADS; quad++) {
            [ForceUnroll] for (uint own = 0; own < 4; own++) {
                float4 values = load_x(part, min(rows[own], end - 1), quad);
                [ForceUnroll] for (uint trial = 0; trial <= LAST_SEED; trial++) {
                    float4 apart = values - seeds[trial * QUADS + quad];
                    distances[trial][own] = add_squares(distances[trial][own], apart, quad);
                }
            }
        }
        [ForceUnroll] for (uint own = 0; own < 4; own++) {
            float gap = min(gaps[own], distances[LAST_SEED][own]);
            if (gap < gaps[own]) store_f32(storage_buffers[push.gaps_index], part * push.rows + rows[own], gap);
            [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++)
                totals[trial] = mad(weights[own], min(gap, distances[trial][own]), totals[trial]);
        }
    }
    [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) thread_costs[trial][thread] = totals[trial];
    GroupMemoryBarrierWithGroupSync();
    if (thread >= TRIALS) return;
    float total = 0;
    for (uint other = 0; other < TRY_THREADS; other++) total += thread_costs[thread][other];
    store_f32(storage_buffers[push.block_costs_index], (part * TRIALS + thread) * block_count() + block, total);
}

static const uint LANES = 32, LOADS = 8;

groupshared float lane_costs[TRIALS][LANES];
groupshared float trial_costs[TRIALS];

// Numbered costs, which LANES threads add up and draw from together.
interface ICosts {
    float at(uint item);
}

struct BlockCosts : ICosts {
    uint part;
    uint trial;
    float at(uint block) {
        return load_f32(storage_buffers[push.block_costs_index], (part * TRIALS + trial) * block_count() + block);
    }
}

// Those that are left once the row `seed` is one.
struct RowCosts : ICosts {
    uint part;
    uint seed;
    float at(uint row) {
        float distance = 0;
        [unroll] for (uint quad = 0; quad < QUADS; quad++)
            distance = add_squares(distance, load_x(part, row, quad) - load_x(part, seed, quad), quad);
        return weight_of(row) * min(load_gap(part, row), distance);
    }
}

// Deals every `stride`-th item among the lanes, and leaves their sums in `lane_costs`. Every thread must make the call.
void deal<Costs : ICosts>(Costs costs, uint first, uint end, uint stride, uint thread) {
    float total = 0;
    for (uint item = first + thread % LANES * stride; item < end; item += LOADS * LANES * stride) {
        [ForceUnroll] for (uint load = 0; load < LOADS; load++) {
            float cost = costs.at(min(item + load * LANES * stride, end - 1));
            total += item + load * LANES * stride < end ? cost : 0;
        }
    }
    GroupMemoryBarrierWithGroupSync();
    lane_costs[thread / LANES][thread % LANES] = total;
    GroupMemoryBarrierWithGroupSync();
}

// Of the items from `first` to `end`, the one that a distance along their summed costs falls in. That becomes the
// distance into the item. Rounding can never make it choose one that costs nothing, unless all do.
// Every thread must make the call, with the same `count`, which is at least that of its items.
uint draw<Costs : ICosts>(Costs costs, uint first, uint count, uint end, uint thread, inout float distance) {
    [loop] for (uint stride = 1; stride < count; stride *= LANES) {
        deal(costs, first, end, stride, thread);
        float target = distance, passed = 0;
        uint choice = 0;
        [unroll] for (uint lane = 0; lane < LANES; lane++) {
            float cost = lane_costs[thread / LANES][lane];
            bool is_reached = cost > 0 && passed <= target;
            choice = is_reached ? lane : choice;
            distance = is_reached ? target - passed : distance;
            passed += cost;
        }
        first += choice * stride;
    }
    return first;
}

// A workgroup for each subspace, with LANES threads for each trial.
[kernel_name("vq_pick_subspace_seeds")] [domain("ml")] [status("internal")]
[grid("rows > 0 ? parts * 256 : 0")]
[shader("compute")] [numthreads(TRIALS * LANES, 1, 1)]
void pick_seeds(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint part = group.x, trial = thread / LANES, winner = 0, number = load_trials(part, SEED_COUNT);
    uint code = part * push.num_codes + min(number, push.num_codes - 1);
    float share = load_f32(storage_buffers[push.uniforms_index], code * TRIALS + trial), total = 0;
    deal(BlockCosts(part, trial), 0, block_count(), 1, thread);
    [unroll] for (uint lane = 0; lane < LANES; lane++) total += lane_costs[trial][lane];
    if (thread % LANES == 0) trial_costs[trial] = total;
    GroupMemoryBarrierWithGroupSync();
    for (uint other = 1; other < TRIALS; other++) winner = trial_costs[other] < trial_costs[winner] ? other : winner;

    uint seed = load_trials(part, winner);
    float distance = share * trial_costs[winner];
    uint first = BLOCK_ROWS * draw(BlockCosts(part, winner), 0, block_count(), block_count(), thread, distance);
    uint row = draw(RowCosts(part, seed), first, BLOCK_ROWS, min(first + BLOCK_ROWS, push.rows), thread, distance);
    AllMemoryBarrierWithGroupSync();  // every thread has read the trials before they change
    let trials = storage_buffers[push.trials_index];
    if (thread % LANES == 0) store_u32(trials, part * TRIAL_WORDS + trial, trial_costs[winner] > 0 ? row : seed);
    if (thread == 0) store_u32x2(trials, part * TRIAL_WORDS + LAST_SEED, uint2(seed, number + 1));
    if (thread >= QUADS) return;
    let codebooks = storage_buffers[push.codebooks_index];
    store_quad(codebooks, code, thread, code_dim, code_dim % 4 == 0, load_x(part, seed, thread));
}
