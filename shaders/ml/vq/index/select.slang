// Merges the probed rows of one segment into each query's k nearest, for `blocks` of its blocks from `first_block` on.
// A query has `shares` workgroups, which take those in turn and keep a list each. With `resuming`, the lists hold
// earlier rows.
//
// With keys, the first round takes about k blocks whose keys are lowest. That gives a distance within which the k
// nearest lie, and the second takes the other blocks whose keys are within it. Without keys, it takes every block.
// The queue holds estimates, as (least, most, place, list), and only those that no k others beat are resolved.
#include "fields.slangh"
import blocks;
import attributes;

struct PushConstants {
    STORED_FIELDS;
    uint rows;
    [bounds("1", "1048576")] uint probes;
    uint width;  // the most blocks that a query has
    uint first_block;
    uint blocks;
    uint shares;
    [bounds("1", "512")] uint k;
    uint has_keys;
    uint resuming;
};
[[vk::push_constant]] PushConstants push;

#include "measuring.slangh"
#include "nearest.slangh"

[buffer("u32", "")] [shape("rows, probes, 4")] RWByteAddressBuffer spans;
[buffer("u32", "has_keys ? rows * width : 0")] RWByteAddressBuffer keys;
[buffer("u32", "")] [shape("shares, rows, k, 4")] RWByteAddressBuffer entries;

static const uint MOST_CHOSEN = 256, STEP_BLOCKS = THREADS / BLOCK_ROWS;

groupshared uint chosen[MOST_CHOSEN];
groupshared uint chosen_count, lowest_bound;

uint key_of(uint query, uint block) {
    return push.has_keys != 0 ? load_u32(keys, query * push.width + block) : UNKNOWN_KEY;
}

uint list_reach() {
    let last = Entry(nearest[push.k - 1]);
    return reach_of(last.is_found() ? last.distance() : FARTHEST);
}

// The lower of `reach` and the `rank`-th lowest of the queue's upper bounds.
uint tightened(uint reach, uint rank, uint length, uint thread) {
    if (thread == 0) lowest_bound = reach;
    GroupMemoryBarrierWithGroupSync();
    for (uint own = thread; own < length; own += THREADS) {
        uint most = queue[own].y, count = 0;
        if (most >= reach) continue;
        for (uint place = 0; place < length; place++) count += uint(queue[place].y <= most);
        if (count >= rank) InterlockedMin(lowest_bound, most);
    }
    GroupMemoryBarrierWithGroupSync();
    reach = lowest_bound;
    GroupMemoryBarrierWithGroupSync();
    return reach;
}

// Drops the estimates that are beyond `reach`, and gives the queue's new length.
uint sifted(uint reach, uint length, uint thread) {
    uint4 own[OWN];
    [ForceUnroll] for (uint each = 0; each < OWN; each++) own[each] = queue[min(each * THREADS + thread, length - 1)];
    if (thread == 0) queue_length = 0;
    GroupMemoryBarrierWithGroupSync();
    [ForceUnroll] for (uint each = 0; each < OWN; each++) {
        if (each * THREADS + thread < length && own[each].x <= reach) enqueue(own[each]);
    }
    return settled_length();
}

// Estimates the rows of some chosen blocks, and makes room in the queue for as many again.
void take_step(Spans own, uint first, uint count, bool ends_round, bool ends_all, inout uint reach, uint thread) {
    uint number = first + thread / BLOCK_ROWS;
    uint2 row = number < count ? own.row_of(chosen[min(number, count - 1)], thread % BLOCK_ROWS) : uint2(NOWHERE);
    if (row.x != NOWHERE && may_be_found(row.x)) {
        uint2 bounds = estimated(own.query, row);
        if (bounds.x <= reach) enqueue(uint4(bounds, row));
    }
    uint length = settled_length();
    if (length <= (ends_round ? 0 : THREADS)) return;
    if (length >= push.k) {
        reach = tightened(reach, push.k, length, thread);
        length = sifted(reach, length, thread);
    }
    if (length <= (ends_all ? 0 : THREADS / 2)) return;
    for (uint place = thread; place < length; place += THREADS)
        queue[place] = resolved(own.query, queue[place].zw).words;
    GroupMemoryBarrierWithGroupSync();
    merge_queue(length, thread);
    reach = min(reach, list_reach());
}

[kernel_name("vq_index_select")] [domain("ml")] [status("internal")]
[work("rows * blocks * 16 * (dim + 16)")] [grid("fold(rows * shares * 128)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void main(uint3 workgroup : SV_GroupID, uint thread : SV_GroupIndex) {
    uint number = folded_group(workgroup, THREADS), query = number % push.rows, share = number / push.rows;
    if (share >= push.shares) return;
    let own = Spans(spans, query, push.probes);
    uint end = min(own.blocks(), push.first_block + push.blocks), stride = THREADS * push.shares;
    uint first_block = push.first_block + thread * push.shares + share;
    if (push.resuming != 0 && end <= push.first_block) return;
    for (uint place = thread; place < push.k; place += THREADS)
        nearest[place] = push.resuming != 0 ? load_u32x4(entries, 4 * (number * push.k + place)) : Entry.none().words;
    if (thread == 0) queue_length = chosen_count = 0;

    uint least = push.has_keys != 0 ? EMPTY_KEY : UNKNOWN_KEY;
    for (uint block = first_block; push.has_keys != 0 && block < end; block += 4 * stride) {
        [ForceUnroll] for (uint ahead = 0; ahead < 4; ahead++)
            least = min(least, key_of(query, block + ahead * stride < end ? block + ahead * stride : block));
    }
    queue[thread] = uint4(least);
    GroupMemoryBarrierWithGroupSync();
    uint reach = list_reach(), lowest = 0, highest = UNKNOWN_KEY, rounds = 1;
    if (push.has_keys != 0) {
        highest = tightened(reach, min(push.k, THREADS), THREADS, thread);
        rounds = 2;
    }

    for (; rounds > 0; rounds--) {
        // A thread that finds no room keeps its place among its blocks, and goes on from there.
        uint block = least <= highest ? first_block : end, wanted;
        do {
            for (; block < end; block += stride) {
                uint key = key_of(query, block), place;
                if (key < lowest || key > min(highest, reach)) continue;
                InterlockedAdd(chosen_count, 1, place);
                if (place >= MOST_CHOSEN) break;
                chosen[place] = block;
            }
            GroupMemoryBarrierWithGroupSync();
            wanted = chosen_count;
            GroupMemoryBarrierWithGroupSync();
            if (thread == 0) chosen_count = 0;
            uint count = min(wanted, MOST_CHOSEN);
            for (uint first = 0; first < max(count, 1); first += STEP_BLOCKS) {
                bool ends_round = wanted == count && first + STEP_BLOCKS >= count;
                take_step(own, first, count, ends_round, ends_round && rounds == 1, reach, thread);
            }
        } while (wanted > MOST_CHOSEN);
        lowest = highest + 1;
        highest = reach;
    }
    for (uint place = thread; place < push.k; place += THREADS)
        store_u32x4(entries, 4 * (number * push.k + place), nearest[place]);
}
