// One level of the sums of rows by their sorted ids. A thread adds up one column of a run of rows, so the work is even
// however the rows are shared among the ids.
//
// The sum for a run's first id goes to `partials`, which are the next level's rows. Any other id starts within the run,
// and so in no other: its sum is added to `result`, which starts as zeros. The last level has one run.
import attributes;
import storage;
import strided;
import totals;

[buffer("any", "rows * columns")] RWByteAddressBuffer source;
[buffer("u32", "rows")] StructuredBuffer<uint> ids;
[buffer("i32", "rows")] StructuredBuffer<int> order;  // of the first level's rows
[buffer("any", "0")] RWByteAddressBuffer partials;
[buffer("any", "0")] RWByteAddressBuffer result;

static const uint RUN = 16;
// Rows loaded before any is added, so that their latencies overlap.
static const uint BATCH = 4;

// A row has the id at `spacing` times its number. That is 1 on the first level.
void sum_run<T : ITotal>(uint thread, uint rows, uint columns, uint spacing) {
    uint run = thread / columns, column = thread % columns, bytes = T.source_bytes();
    if (run > (rows - 1) / RUN) return;
    uint end = min(RUN * run + RUN, rows), first_id = ids[RUN * run * spacing], id = first_id;
    T total = T.of_bits(uint2(0));
    for (uint first = RUN * run; first < end; first += BATCH) {
        uint2 terms[BATCH];
        uint next_ids[BATCH];
        [unroll] for (uint step = 0; step < BATCH; step++) {
            uint at = min(first + step, end - 1), row = spacing > 1 ? at : order[at];
            terms[step] = load_bits(source, (row * columns + column) * bytes, bytes);
            next_ids[step] = ids[min(at + 1, end - 1) * spacing];
        }
        [unroll] for (uint step = 0; step < BATCH; step++) {
            if (first + step >= end) continue;
            total = total.joined(T.of_source(terms[step], 0));
            if (next_ids[step] == id && first + step + 1 < end) continue;
            uint place = id * columns + column;
            if (id == first_id && rows > RUN) store_bits(partials, thread * T.BYTES, T.BYTES, total.bits());
            else {
                if (spacing > 1) total = total.joined(T.load(result, place));
                store_bits(result, place * T.BYTES, T.BYTES, total.bits());
            }
            total = T.of_bits(uint2(0));
            id = next_ids[step];
        }
    }
}

#define ENTRY(name, T) \
    [kernel_name("array_sum_segments")] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(ceil_div(rows, 16) * columns)")] [shader("compute")] [numthreads(256, 1, 1)] \
    void sum_segments_##name( \
        uint3 id : SV_DispatchThreadID, uniform uint rows, uniform uint columns, uniform uint spacing) \
    { \
        sum_run<T>(folded_index(id), rows, columns, spacing); \
    }

ENTRY(f32, Total32)
ENTRY(f64, Total64)
ENTRY(integer, IntegerTotal)
