// Picks one seed of greedy k-means++, in two passes. The seeds are counted on the device, so that each
// takes the same pair of dispatches.
//
// `vq_try_seeds` finds each row's cost, its weight times its squared distance to the nearest seed,
// supposing in turn that each of eight trial rows were the next seed. `vq_pick_seed` keeps the
// trial with the least total, and draws the next eight in proportion to the costs that it leaves.
//
// `trials` is the eight trial rows, the number of the last winner, and the count of seeds so far.
// `uniforms` are in [0, 1).
import attributes;
import "../common/quads";
import storage;
import workgroup;
import "../common/group_size";

[SpecializationConstant] const bool aligned = false;  // whether code_dim is a multiple of four
[SpecializationConstant] const uint block_threads = 256;  // or 64

struct PushConstants {
    [buffer("f32", "")] [shape("rows, code_dim")] uint x_index;
    [buffer("f32", "weighted ? rows : 0")] uint weights_index;
    [buffer("f32", "")] [shape("num_seeds, 8")] uint uniforms_index;
    [buffer("u32", "")] [shape("10")] uint trials_index;
    [buffer("f32", "")] [shape("8, ceil_div(rows, 256) * 256")] uint costs_index;
    [buffer("f32", "")] [shape("ceil_div(rows, 256), 8")] uint block_costs_index;
    [buffer("i32", "")] [shape("num_seeds")] uint seeds_index;
    uint rows;
    uint code_dim;
    uint num_seeds;
    uint weighted;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint TRIALS = 8;
static const uint WINNER = TRIALS, SEED_COUNT = TRIALS + 1;
static const uint BLOCK_ROWS = 256, THREAD_ROWS = BLOCK_ROWS / block_threads;

uint block_count() { return (push.rows + BLOCK_ROWS - 1) / BLOCK_ROWS; }
uint cost_element(uint trial, uint row) { return trial * block_count() * BLOCK_ROWS + row; }
uint load_trials(uint field) { return load_u32(storage_buffers[push.trials_index], field); }

float4 load_x(uint row, uint quad) {
    return load_quad(storage_buffers[push.x_index], min(row, push.rows - 1), quad, push.code_dim, aligned);
}

// The squared distances from a thread's rows, which lie `block_threads` apart, to each trial.
void measure(uint first_row, out float distances[THREAD_ROWS * TRIALS]) {
    uint trial_rows[TRIALS];
    [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) trial_rows[trial] = load_trials(trial);
    [unroll] for (uint each = 0; each < THREAD_ROWS * TRIALS; each++) distances[each] = 0;
    [loop] for (uint quad = 0; quad < quads_in(push.code_dim); quad++) {
        float4 seeds[TRIALS];
        [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) seeds[trial] = load_x(trial_rows[trial], quad);
        [unroll] for (uint own = 0; own < THREAD_ROWS; own++) {
            float4 values = load_x(first_row + own * block_threads, quad);
            [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++)
                distances[own * TRIALS + trial] += dot(values - seeds[trial], values - seeds[trial]);
        }
    }
}

groupshared float thread_costs[block_threads][TRIALS + 1];  // padded against bank conflicts

// Adds each trial's first `count` costs into its first `parts`.
void fold_costs(uint count, uint parts, uint thread) {
    GroupMemoryBarrierWithGroupSync();
    if (thread >= parts * TRIALS) return;
    float total = 0;
    for (uint other = thread / TRIALS; other < count; other += parts) total += thread_costs[other][thread % TRIALS];
    thread_costs[thread / TRIALS][thread % TRIALS] = total;
}

[kernel_name("vq_try_seeds")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("fold(ceil_div(rows, 256) * block_threads)")] [work("8 * rows * code_dim")]
[shader("compute")] [numthreads(block_threads, 1, 1)]
void try_seeds(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint block = folded_group(group, block_threads);
    if (block >= block_count()) return;
    let costs = storage_buffers[push.costs_index];
    float distances[THREAD_ROWS * TRIALS], totals[TRIALS] = {};
    measure(block * BLOCK_ROWS + thread, distances);
    [unroll] for (uint own = 0; own < THREAD_ROWS; own++) {
        uint row = block * BLOCK_ROWS + own * block_threads + thread;
        float weight = row < push.rows ? 1 : 0, least = 3e38;
        if (push.weighted != 0 && row < push.rows) weight = load_f32(storage_buffers[push.weights_index], row);
        if (load_trials(SEED_COUNT) > 0) least = load_f32(costs, cost_element(load_trials(WINNER), row));
        [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) {
            float cost = weight > 0 ? min(least, weight * distances[own * TRIALS + trial]) : 0;
            store_f32(costs, cost_element(trial, row), cost);
            totals[trial] += cost;
        }
    }
    [ForceUnroll] for (uint trial = 0; trial < TRIALS; trial++) thread_costs[thread][trial] = totals[trial];
    fold_costs(block_threads, block_threads / 16, thread);
    fold_costs(block_threads / 16, 1, thread);
    if (thread >= TRIALS) return;
    store_f32(storage_buffers[push.block_costs_index], block * TRIALS + thread, thread_costs[0][thread]);
}

// Finds the item that a distance along their summed costs falls in. Rounding can never make it
// choose one that costs nothing.
struct Wheel {
    float target;
    float passed;
    uint choice;
    float remainder;  // how far into the choice the target lies

    __init(float distance, uint fallback) {
        target = distance;
        passed = remainder = 0;
        choice = fallback;
    }

    [mutating]
    void offer(uint item, float cost) {
        if (cost > 0 && passed <= target) {
            choice = item;
            remainder = target - passed;
        }
        passed += cost;
    }
}

// A span is the blocks that one thread of `vq_pick_seed` adds up.
groupshared float span_costs[GROUP_SIZE];

uint span_blocks() { return (block_count() + GROUP_SIZE - 1) / GROUP_SIZE; }
uint span_end(uint span) { return min((span + 1) * span_blocks(), block_count()); }

// A row drawn in proportion to its cost, or `fallback` if every row lies on a seed.
uint draw_row(uint winner, float distance, uint fallback) {
    var spans = Wheel(distance, 0);
    uint used_spans = (block_count() + span_blocks() - 1) / span_blocks();
    for (uint span = 0; span < used_spans; span++) spans.offer(span, span_costs[span]);
    var blocks = Wheel(spans.remainder, 0);
    for (uint block = spans.choice * span_blocks(); block < span_end(spans.choice); block++) {
        blocks.offer(block, load_f32(storage_buffers[push.block_costs_index], block * TRIALS + winner));
    }
    var rows = Wheel(blocks.remainder, fallback);
    for (uint row = blocks.choice * BLOCK_ROWS; row < (blocks.choice + 1) * BLOCK_ROWS; row += 32) {
        float4 costs[8];
        [ForceUnroll] for (uint quad = 0; quad < 8; quad++) {
            costs[quad] = load_f32x4(storage_buffers[push.costs_index], cost_element(winner, row + quad * 4));
        }
        [ForceUnroll] for (uint offset = 0; offset < 32; offset++)
            rows.offer(row + offset, costs[offset / 4][offset % 4]);
    }
    return rows.choice;
}

[kernel_name("vq_pick_seed")] [domain("ml")] [dtype("f32")] [status("internal")]
[grid("rows > 0 ? 256 : 0")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void pick_seed(uint thread : SV_GroupIndex) {
    float4 own[2] = { float4(0), float4(0) };
    for (uint block = thread * span_blocks(); block < span_end(thread); block++) {
        own[0] += load_f32x4(storage_buffers[push.block_costs_index], block * TRIALS);
        own[1] += load_f32x4(storage_buffers[push.block_costs_index], block * TRIALS + 4);
    }
    float4 totals[2] = {
        sum_over_lanes<GROUP_SIZE>(own[0], thread, GROUP_SIZE), sum_over_lanes<GROUP_SIZE>(own[1], thread, GROUP_SIZE)
    };
    uint winner = 0;
    float least = totals[0].x, span_cost = own[0].x;
    [ForceUnroll] for (uint trial = 1; trial < TRIALS; trial++) {
        if (totals[trial / 4][trial % 4] < least) {
            winner = trial;
            least = totals[trial / 4][trial % 4];
            span_cost = own[trial / 4][trial % 4];
        }
    }
    span_costs[thread] = span_cost;
    uint number = load_trials(SEED_COUNT), seed = load_trials(winner);
    AllMemoryBarrierWithGroupSync();  // every thread has read the trials before they change
    if (thread >= TRIALS || number >= push.num_seeds) return;
    let trials = storage_buffers[push.trials_index];
    float share = load_f32(storage_buffers[push.uniforms_index], number * TRIALS + thread);
    store_u32(trials, thread, draw_row(winner, share * least, seed));
    if (thread == 0) {
        store_u32(storage_buffers[push.seeds_index], number, seed);
        store_u32x2(trials, WINNER, uint2(winner, number + 1));
    }
}
