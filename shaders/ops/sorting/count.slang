// Counts the digits in each tile of long rows, for one pass of the radix sort. A workgroup takes a run of `run_tiles`.
import attributes;
import order;
import storage;

// Each count of a tile includes the earlier tiles of its run.
[shape("rows, tiles, 256")] [overwrites] RWStructuredBuffer<uint> tile_counts;
[shape("rows, runs, 256")] RWStructuredBuffer<uint> run_counts;

static const uint DIGITS = 256, THREADS = DIGITS;
// Elements loaded before any is counted, so that their latencies overlap.
static const uint BATCH = 15;
// Threads that meet the same digit wait less for each other if they count it in different banks.
static const uint COPIES = 4;

groupshared uint tallies[COPIES][DIGITS + 1];

[kernel_name("sort_count_digits")] [domain("ops")] [status("internal")] [grid("fold(rows * runs * 256)")]
[shader("compute")] [numthreads(THREADS, 1, 1)]
void count_digits(
    uint3 group : SV_GroupID, uint thread : SV_GroupIndex,
    [buffer("any", "rows * length")] uniform RWByteAddressBuffer elements, uniform Order order, uniform uint rows,
    uniform uint length, uniform uint tile_length, uniform uint tiles, uniform uint run_tiles, uniform uint runs,
    uniform uint shift, uniform uint digit_bits)
{
    uint number = folded_group(group, THREADS), row = number / runs, first_tile = number % runs * run_tiles, sum = 0;
    if (row >= rows) return;
    [ForceUnroll] for (uint copy = 0; copy < COPIES; copy++) tallies[copy][thread] = 0;
    for (uint tile = first_tile; tile < min(first_tile + run_tiles, tiles); tile++) {
        uint first = row * length + tile * tile_length, count = min(tile_length, length - tile * tile_length);
        GroupMemoryBarrierWithGroupSync();
        for (uint start = thread; start < count; start += BATCH * THREADS) {
            uint2 loaded[BATCH];
            [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
                loaded[step] = load_element(elements, first + min(start + step * THREADS, count - 1));
            }
            [ForceUnroll] for (uint step = 0; step < BATCH; step++) {
                uint digit = bits_from(order.key(loaded[step]), shift) & (1u << digit_bits) - 1;
                if (start + step * THREADS < count) InterlockedAdd(tallies[thread % COPIES][digit], 1);
            }
        }
        GroupMemoryBarrierWithGroupSync();
        sum = 0;
        [ForceUnroll] for (uint copy = 0; copy < COPIES; copy++) sum += tallies[copy][thread];
        tile_counts[(row * tiles + tile) * DIGITS + thread] = sum;
    }
    run_counts[number * DIGITS + thread] = sum;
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
