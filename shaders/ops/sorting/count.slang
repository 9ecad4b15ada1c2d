// Counts the digits in each tile of long rows, for one pass of the radix sort. A workgroup takes a run of `run_tiles`.
import attributes;
import order;
import storage;
import tile_size;

// Each count of a tile includes the earlier tiles of its run.
[shape("rows, tiles, 256")] [overwrites] RWStructuredBuffer<uint> tile_counts;
[shape("rows, runs, 256")] RWStructuredBuffer<uint> run_counts;

// The last one takes the skipped places. With a branch around the count, NVIDIA's driver loads one element at a time.
groupshared uint tallies[DIGITS + 1];

[kernel_name("sort_count_digits")] [domain("ops")] [status("internal")] [grid("fold(rows * runs * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void count_digits(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex,
    [buffer("any", "rows * length")] uniform RWByteAddressBuffer elements, uniform Order order, uniform uint rows,
    uniform uint length, uniform uint tiles, uniform uint run_tiles, uniform uint runs, uniform uint shift,
    uniform uint digit_bits)
{
    uint number = folded_group(group, THREADS), row = number / runs, first_tile = number % runs * run_tiles;
    if (row >= rows) return;
    tallies[thread] = 0;
    if (thread == 0) tallies[DIGITS] = 0;
    for (uint tile = first_tile; tile < min(first_tile + run_tiles, tiles); tile++) {
        uint skipped, first = row * length + tile_start(tile, length, skipped), digits[ITEMS];
        [unroll] for (uint item = 0; item < ITEMS; item++) {
            uint place = item * THREADS + thread;
            uint digit = bits_from(order.key(load_element(elements, first + place)), shift) & (1u << digit_bits) - 1;
            digits[item] = select(place < skipped, DIGITS, digit);
        }
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint item = 0; item < ITEMS; item++) InterlockedAdd(tallies[digits[item]], 1);
        GroupMemoryBarrierWithGroupSync();
        tile_counts[(row * tiles + tile) * DIGITS + thread] = tallies[thread];
    }
    run_counts[number * DIGITS + thread] = tallies[thread];
}

static const uint LANES = 8, SEGMENTS = THREADS / LANES;

groupshared uint segment_sums[SEGMENTS][LANES];

// Adds the earlier runs of its row to each run's counts. A workgroup takes LANES digits.
[kernel_name("sort_scan_counts")] [domain("ops")] [status("internal")] [grid("fold(rows * 32 * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void scan_counts(uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform uint rows, uniform uint runs) {
    uint column = folded_group(group, THREADS) * LANES + thread % LANES, row = column / DIGITS;
    if (row >= rows) return;
    uint segment = thread / LANES, share = (runs + SEGMENTS - 1) / SEGMENTS, end = min((segment + 1) * share, runs);
    uint first = row * runs * DIGITS + column % DIGITS, sum = 0;
    for (uint run = segment * share; run < end; run++) sum += run_counts[first + run * DIGITS];
    segment_sums[segment][thread % LANES] = sum;
    GroupMemoryBarrierWithGroupSync();
    sum = 0;
    for (uint earlier = 0; earlier < segment; earlier++) sum += segment_sums[earlier][thread % LANES];
    for (uint run = segment * share; run < end; run++) {
        sum += run_counts[first + run * DIGITS];
        run_counts[first + run * DIGITS] = sum;
    }
}
