// One round of a stable radix sort of row numbers by their code, in two passes.
//
// `source` holds a code for each row or, if `paired`, the (code, row) pairs of the round before.
// A workgroup takes a tile of `tile_rows`. `digit_counts` is [tiles / 4, 256 digits, 4]. Rows whose
// code is out of range are dropped, and `pairs` is padded with -1 to a multiple of 256.
import attributes;
import storage;
import workgroup;
import "../common/group_size";

struct PushConstants {
    [buffer("i32", "paired ? 2 * rows : rows")] uint source_index;
    [buffer("u32", "")] [shape("ceil_div(rows, 4 * tile_rows), 256, 4")] [overwrites] uint digit_counts_index;
    [buffer("i32", "")] [shape("ceil_div(rows, 256) * 256, 2")] [overwrites] uint pairs_index;
    uint rows;
    uint tile_rows;  // a multiple of 256
    uint num_codes;
    uint shift;
    [bounds("0", "1")] uint paired;
};
[[vk::push_constant]] PushConstants push;
[[vk::binding(0, 0)]] RWByteAddressBuffer storage_buffers[];

// Each thread looks after one digit.
static const uint DIGITS = GROUP_SIZE;
static const uint MASK_WORDS = GROUP_SIZE / 32;
static const uint2 NO_PAIR = uint2(0xffffffff);

groupshared uint tallies[DIGITS];
groupshared uint holders[MASK_WORDS][DIGITS];  // a bit for each thread whose row has the digit

uint2 load_pair(uint position) {
    if (position >= push.rows) return NO_PAIR;
    let source = storage_buffers[push.source_index];
    if (push.paired != 0) return load_u32x2(source, position * 2);
    return uint2(load_u32(source, position), position);
}

uint digit_of(uint2 pair) { return (pair.x >> push.shift) % DIGITS; }

[kernel_name("vq_count_digits")] [domain("ml")] [dtype("i32")] [status("internal")]
[grid("ceil_div(rows, 4 * tile_rows) * 1024")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void count_digits(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    uint tile = group.x;
    tallies[thread] = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint offset = thread; offset < push.tile_rows; offset += 4 * GROUP_SIZE) {
        uint2 pairs[4];
        [ForceUnroll] for (uint step = 0; step < 4; step++) {
            uint place = offset + step * GROUP_SIZE;
            pairs[step] = load_pair(place < push.tile_rows ? tile * push.tile_rows + place : push.rows);
        }
        [ForceUnroll] for (uint step = 0; step < 4; step++) {
            if (pairs[step].x < push.num_codes) InterlockedAdd(tallies[digit_of(pairs[step])], 1);
        }
    }
    GroupMemoryBarrierWithGroupSync();
    store_u32(storage_buffers[push.digit_counts_index], (tile / 4 * DIGITS + thread) * 4 + tile % 4, tallies[thread]);
}

// Where the tile's first row with this digit goes, and how many rows are kept in all.
uint first_place(uint tile, uint digit, out uint kept) {
    uint in_all = 0, in_earlier_tiles = 0;
    for (uint first = 0; first * push.tile_rows < push.rows; first += 4) {
        uint4 counts = load_u32x4(storage_buffers[push.digit_counts_index], first * DIGITS + digit * 4);
        [ForceUnroll] for (uint step = 0; step < 4; step++) {
            in_all += counts[step];
            if (first + step < tile) in_earlier_tiles += counts[step];
        }
    }
    return sum_before<GROUP_SIZE>(in_all, digit, kept) + in_earlier_tiles;
}

// How many threads before this one hold a row with the digit.
uint holders_before(uint thread, uint digit) {
    uint count = countbits(holders[thread / 32][digit] & ((1u << thread % 32) - 1));
    for (uint word = 0; word < thread / 32; word++) count += countbits(holders[word][digit]);
    return count;
}

uint take_holders(uint digit) {
    uint count = 0;
    [ForceUnroll] for (uint word = 0; word < MASK_WORDS; word++) {
        count += countbits(holders[word][digit]);
        holders[word][digit] = 0;
    }
    return count;
}

[kernel_name("vq_scatter_digits")] [domain("ml")] [dtype("i32")] [status("internal")]
[grid("ceil_div(rows, tile_rows) * 256")]
[shader("compute")] [numthreads(GROUP_SIZE, 1, 1)]
void scatter_digits(uint3 group : SV_GroupID, uint thread : SV_GroupIndex) {
    let pairs = storage_buffers[push.pairs_index];
    uint first = group.x * push.tile_rows, end = min(first + push.tile_rows, push.rows);
    uint2 next = load_pair(first + thread);
    for (uint word = 0; word < MASK_WORDS; word++) holders[word][thread] = 0;
    uint kept;
    tallies[thread] = first_place(group.x, thread, kept);
    for (uint start = first; start < end; start += GROUP_SIZE) {
        uint2 pair = next;
        next = load_pair(start + GROUP_SIZE + thread);
        uint digit = digit_of(pair);
        bool is_kept = pair.x < push.num_codes;
        GroupMemoryBarrierWithGroupSync();
        if (is_kept) InterlockedOr(holders[thread / 32][digit], 1u << thread % 32);
        GroupMemoryBarrierWithGroupSync();
        if (is_kept) store_u32x2(pairs, (tallies[digit] + holders_before(thread, digit)) * 2, pair);
        if (start + thread >= kept) store_u32x2(pairs, (start + thread) * 2, NO_PAIR);
        GroupMemoryBarrierWithGroupSync();
        tallies[thread] += take_holders(thread);
    }
}
