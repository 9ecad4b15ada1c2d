// Picks one seed of greedy k-means++ in every subspace, in two passes. The seeds are counted on the device, so that
// each takes the same pair of dispatches.
//
// A row's cost is its weight times its squared distance to the nearest seed. `vq_try_subspace_seeds` lowers the costs
// by the last seed, and adds them up by blocks, supposing in turn that each of eight trial rows were the next one.
// `vq_pick_subspace_seeds` keeps the trial with the least total, and draws the next eight in proportion to the costs
// that it leaves.
//
// `trials` has the eight trial rows, the last seed's row and the count of seeds. It starts with the first seed's row
// in all nine places, and `costs` with the largest float. `uniforms` are in [0, 1).
import attributes;
import "../common/quads";
import storage;

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four

struct PushConstants {
    [buffer("f32", "")] [shape("parts, rows, code_dim")] uint x_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "")] [shape("parts, num_codes, 8")] uint uniforms_index;
    [buffer("u32", "")] [shape("parts, 10")] uint trials_index;
    [buffer("f32", "")] [shape("parts, rows")] uint costs_index;
    [buffer("f32", "")] [shape("parts, 8, ceil_div(rows, 1024)")] uint block_costs_index;
    [buffer("f32", "")] [shape("parts, num_codes, code_dim")] uint codebooks_index;
    uint parts;
    uint rows;
    uint code_dim;
    uint num_codes;
    uint weighted;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint TRIALS = 8, LAST_SEED = TRIALS, SEED_COUNT = TRIALS + 1, TRIAL_WORDS = TRIALS + 2;
static const uint THREADS = 256, LANES = THREADS / TRIALS, THREAD_ROWS = 4, BLOCK_ROWS = THREADS * THREAD_ROWS;

groupshared float thread_costs[TRIALS][THREADS];
groupshared float lane_costs[TRIALS][LANES + 1];  // padded against bank conflicts

uint block_count() { return (push.rows + BLOCK_ROWS - 1) / BLOCK_ROWS; }
uint load_trials(uint part, uint word) { return load_u32(storage_buffers[push.trials_index], part * TRIAL_WORDS + word); }

float4 load_x(uint part, uint row, uint quad) {
    return load_quad(storage_buffers[push.x_index], part * push.rows + row, quad, push.code_dim, aligned);
}

float load_cost(uint part, uint row) { return load_f32(storage_buffers[push.costs_index], part * push.rows + row); }
float weight_of(uint row) { return push.weighted != 0 ? load_f32(storage_buffers[push.weights_index], row) : 1; }
float lowered(float cost, float weight, float distance) { return weight > 0 ? min(cost, weight * distance) : 0; }

float add_squares(float sum, float4 difference) {
    [ForceUnroll] for (uint column = 0; column < 4; column++) sum = mad(difference[column], difference[column], sum);
    return sum;
}

// Numbered costs, which LANES threads add up and draw from together.
interface ICosts {
    float at(uint item);
}

struct ThreadCosts : ICosts {
    uint trial;
    float at(uint thread) { return thread_costs[trial][thread]; }
}

struct LaneCosts : ICosts {
    uint trial;
    float at(uint lane) { return lane_costs[trial][lane]; }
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
        for (uint quad = 0; quad < quads_in(push.code_dim); quad++)
            distance = add_squares(distance, load_x(part, row, quad) - load_x(part, seed, quad));
        return lowered(load_cost(part, row), weight_of(row), distance);
    }
}

float sum<Costs : ICosts>(Costs costs, uint first, uint end, uint stride) {
    float total = 0;
    for (uint item = first; item < end; item += stride) total += costs.at(item);
    return total;
}

// Each lane adds up every LANES-th item. Every thread must make the call.
LaneCosts by_lane<Costs : ICosts>(Costs costs, uint first, uint end, uint thread) {
    GroupMemoryBarrierWithGroupSync();
    lane_costs[thread / LANES][thread % LANES] = sum(costs, first + thread % LANES, end, LANES);
    GroupMemoryBarrierWithGroupSync();
    return LaneCosts(thread / LANES);
}

// The item that a distance along the summed costs falls in, which then becomes the distance into that item. Rounding
// can never make it choose one that costs nothing, unless all do.
uint locate<Costs : ICosts>(Costs costs, uint first, uint end, uint stride, inout float distance) {
    float target = distance, passed = 0;
    uint choice = first;
    for (uint item = first; item < end; item += stride) {
        float cost = costs.at(item);
        if (cost > 0 && passed <= target) {
            choice = item;
            distance = target - passed;
        }
        passed += cost;
    }
    return choice;
}

// The same, with a distance for each LANES threads. Every thread must make the call.
uint draw<Costs : ICosts>(Costs costs, uint first, uint end, uint thread, inout float distance) {
    uint lane = locate(by_lane(costs, first, end, thread), 0, LANES, 1, distance);
    return locate(costs, first + lane, end, LANES, distance);
}

[kernel_name("vq_try_subspace_seeds")] [domain("ml")] [status("internal")]
[grid("fold(parts * ceil_div(rows, 1024) * 256)")] [work("9 * parts * rows * code_dim")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void try_seeds(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint part = folded_group(group, THREADS) / block_count(), block = folded_group(group, THREADS) % block_count();
    if (part >= push.parts) return;
    uint4 rows = block * BLOCK_ROWS + thread + THREADS * uint4(0, 1, 2, 3);
    float4 distances[TRIALS + 1] = {}, costs = 0, weights = 0;
    [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++) {
        if (rows[own] < push.rows) {
            costs[own] = load_cost(part, rows[own]);
            weights[own] = weight_of(rows[own]);
        }
    }
    [loop] for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
        float4 values[THREAD_ROWS];
        [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++)
            values[own] = load_x(part, min(rows[own], push.rows - 1), quad);
        [ForceUnroll] for (uint trial = 0; trial <= LAST_SEED; trial++) {
            float4 seed = load_x(part, load_trials(part, trial), quad);
            [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++)
                distances[trial][own] = add_squares(distances[trial][own], values[own] - seed);
        }
    }
    float totals[TRIALS] = {};
    [ForceUnroll] for (uint own = 0; own < THREAD_ROWS; own++) {
        float cost = lowered(costs[own], weights[own], distances[LAST_SEED][own]);
        if (cost != costs[own]) store_f32(storage_buffers[push.costs_index], part * push.rows + rows[own], cost);
        [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++)
            totals[trial] += lowered(cost, weights[own], distances[trial][own]);
    }
    [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) thread_costs[trial][thread] = totals[trial];
    by_lane(ThreadCosts(thread / LANES), 0, THREADS, thread);
    if (thread >= TRIALS) return;
    uint place = (part * TRIALS + thread) * block_count() + block;
    store_f32(storage_buffers[push.block_costs_index], place, sum(LaneCosts(thread), 0, LANES, 1));
}

groupshared float trial_costs[TRIALS];

// A workgroup for each subspace, with LANES threads for each trial.
[kernel_name("vq_pick_subspace_seeds")] [domain("ml")] [status("internal")]
[grid("rows > 0 ? parts * 256 : 0")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void pick_seeds(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint part = group.x, trial = thread / LANES, winner = 0;
    let lanes = by_lane(BlockCosts(part, trial), 0, block_count(), thread);
    if (thread % LANES == 0) trial_costs[trial] = sum(lanes, 0, LANES, 1);
    GroupMemoryBarrierWithGroupSync();
    for (uint other = 1; other < TRIALS; other++) winner = trial_costs[other] < trial_costs[winner] ? other : winner;
    uint number = load_trials(part, SEED_COUNT), seed = load_trials(part, winner);
    uint code = part * push.num_codes + min(number, push.num_codes - 1);

    float distance = trial_costs[winner] * load_f32(storage_buffers[push.uniforms_index], code * TRIALS + trial);
    uint first = BLOCK_ROWS * draw(BlockCosts(part, winner), 0, block_count(), thread, distance);
    uint row = draw(RowCosts(part, seed), first, min(first + BLOCK_ROWS, push.rows), thread, distance);
    AllMemoryBarrierWithGroupSync();  // every thread has read the trials before they change
    let trials = storage_buffers[push.trials_index];
    if (thread % LANES == 0) store_u32(trials, part * TRIAL_WORDS + trial, trial_costs[winner] > 0 ? row : seed);
    if (thread == 0) store_u32x2(trials, part * TRIAL_WORDS + LAST_SEED, uint2(seed, number + 1));
    if (thread < quads_in(push.code_dim))
        store_quad(storage_buffers[push.codebooks_index], code, thread, push.code_dim, aligned, load_x(part, seed, thread));
}
