// Ranks the rows that `vq_pick_distinct` left in `table`: sorts tiles of them, then merges runs until one is left.
//
// A key is (priority, 2 * row + whether it is barred), so no two are equal. A run is the best keys of `span`
// neighbouring rows, in order, and has room for `most`. The pass that covers all the rows writes `picks` instead.
import attributes;
import sorting;
import storage;
import table;

struct PushConstants {
    [buffer("f32", "")] [shape("rows")] uint priorities_index;
    [buffer("u32|i32", "1")] uint wanted_index;
    [buffer("u32", "entries + 1")] uint table_index;
    [buffer("u32", "")] [shape("rows")] uint places_index;
    [buffer("u32", "2 * ceil_div(rows, source_span) * min(source_span, most)")] uint source_index;
    [buffer("u32|i32", "rows <= span ? most : 2 * ceil_div(rows, span) * min(span, most)")] uint result_index;
    uint rows;
    uint entries;
    uint most;
    uint source_span;
    uint span;  // TILE for the sort, and then a multiple of source_span
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

static const uint THREADS = 256, ITEMS = 4, TILE = THREADS * ITEMS;
// Runs searched side by side, so that their latencies overlap.
static const uint BATCH = 4;

uint wanted() { return min(uint(max(load_i32(storage_buffers[push.wanted_index], 0), 0)), push.most); }

uint run_length(uint run, uint span, uint limit) { return min(min(span, push.rows - run * span), limit); }

void store_ranked(uint run, uint rank, uint2 key) {
    let result = storage_buffers[push.result_index];
    if (push.rows > push.span) store_u32x2(result, (run * min(push.span, push.most) + rank) * 2, key);
    else if (key.x != 0 && key.y % 2 == 0) store_u32(result, rank, key.y / 2);
}

uint2 key_of(uint row) {
    uint priority = row < push.rows ? priority_bits(load_u32(storage_buffers[push.priorities_index], row)) : 0;
    if (priority == 0) return uint2(0, 2 * row);
    uint held = load_u32(storage_buffers[push.table_index], load_u32(storage_buffers[push.places_index], row));
    return uint2(entry_in(held, push.entries) == row ? priority : 0, 2 * row + uint((held & BARRED) != 0));
}

[kernel_name("vq_pick_sort")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(rows, 1024) * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void sort(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint run = folded_group(group, THREADS), limit = wanted();
    if (limit == 0 || run * TILE >= push.rows) return;
    uint reversed[ITEMS], rows[ITEMS];
    [ForceUnroll] for (uint item = 0; item < ITEMS; item++) {
        uint2 key = key_of(run * TILE + thread * ITEMS + item);
        reversed[item] = ~key.x;
        rows[item] = key.y;
    }
    workgroup_sort<THREADS, ITEMS>(reversed, rows, thread);
    [ForceUnroll] for (uint item = 0; item < ITEMS; item++) {
        uint rank = thread * ITEMS + item;
        if (rank < run_length(run, TILE, limit)) store_ranked(run, rank, uint2(~reversed[item], rows[item]));
    }
}

uint2 source_key(uint run, uint rank) {
    return load_u32x2(storage_buffers[push.source_index], (run * min(push.source_span, push.most) + rank) * 2);
}

// How many keys of the BATCH runs from `first`, but before `end`, are better than `key`.
uint count_better(uint2 key, uint first, uint end, uint limit) {
    uint counts[BATCH] = {}, total = 0;
    for (uint step = 1u << firstbithigh(min(limit, push.source_span)); step > 0; step /= 2) {
        [ForceUnroll] for (uint lane = 0; lane < BATCH; lane++) {
            uint run = min(first + lane, end - 1), length = run_length(run, push.source_span, limit);
            uint next = counts[lane] + step;
            bool is_behind = is_better(source_key(run, min(next, length) - 1), key);
            if (is_behind && next <= length && first + lane < end) counts[lane] = next;
        }
    }
    [ForceUnroll] for (uint lane = 0; lane < BATCH; lane++) total += counts[lane];
    return total;
}

[kernel_name("vq_pick_merge")] [domain("ml")] [status("internal")]
[grid("fold(ceil_div(rows, source_span) * min(source_span, most))")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void merge(uint3 id : SV_DispatchThreadID) {
    uint room = min(push.source_span, push.most), runs = (push.rows - 1) / push.source_span + 1, limit = wanted();
    uint run = folded_index(id) / room, place = folded_index(id) % room;
    if (run >= runs || place >= run_length(run, push.source_span, limit)) return;
    uint2 key = source_key(run, place);
    uint fan_in = push.span / push.source_span, merged = run / fan_in, end = min((merged + 1) * fan_in, runs);
    uint rank = 0;
    for (uint first = merged * fan_in; first < end && rank < limit; first += BATCH) {
        rank += count_better(key, first, end, limit);
    }
    if (rank < limit) store_ranked(merged, rank, key);
}
