// The total of each chunk of each line, in a result of shape (outer, chunks, columns).
import attributes;
import lines;
import storage;
import strided;
import totals;
import workgroup;

[buffer("u32", "0")] RWByteAddressBuffer source;
[buffer("any", "0")] RWByteAddressBuffer result;

// `count` is the number of elements in a result.
void reduce<T : ITotal>(Lines lines, uint count, bool is_last, uint group, uint thread) {
    let own = Share(lines, group, thread);
    if (!own.is_needed) return;
    T total = T.identity();
    for (uint first = own.lane; first < own.quads(); first += batch * own.lanes) {
        Quad quads[MAX_BATCH];
        [unroll] for (uint step = 0; step < batch; step++) {
            quads[step] = own.quad(source, first + step * own.lanes, T.source_bytes());
        }
        T of_batch = T.identity();
        [unroll] for (uint step = 0; step < batch; step++) {
            uint at = first + step * own.lanes;
            T terms[4];
            [unroll] for (uint part = 0; part < 4; part++) {
                terms[part] = T.of_source(quads[step][part], own.first + 4 * at + part);
            }
            T of_quad = terms[0].joined(terms[1]).joined(terms[2].joined(terms[3]));
            of_batch = step == 0 ? of_quad : at < own.quads() ? of_batch.joined(of_quad) : of_batch;
        }
        total = total.joined(of_batch);
    }
    for (uint at = 4 * own.quads() + own.lane; at < own.length; at += own.lanes) {
        total = total.joined(T.of_source(own.element(source, at, T.source_bytes()), own.first + at));
    }
    if (own.lanes > 1) total = reduce_over_lanes<THREADS, T, Joined<T>>(total, own.place, own.lanes);
    if (!own.exists || own.lane != 0) return;
    // As in NumPy, no sum is negative zero.
    bool is_sum = is_last && (operation == SUM || operation == MEAN);
    if (is_sum && all(total.bits() == T.identity().bits())) total = T.of_bits(uint2(0));
    store_bits(result, own.number * T.result_bytes(), T.result_bytes(), total.stored(count));
}

#define ENTRY(name, T) \
    [kernel_name("array_reduce")] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(lines.slots << lines.lane_bits)")] [work("4 * lines.slots * lines.chunk")] \
    [shader("compute")] [numthreads(THREADS, 1, 1)] \
    void reduce_##name( \
        uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform Lines lines, uniform uint count, \
        uniform uint is_last) \
    { \
        reduce<T>(lines, count, is_last != 0, folded_group(group, THREADS), thread); \
    }

ENTRY(f32, Total32)
ENTRY(f64, Total64)
ENTRY(integer, IntegerTotal)
ENTRY(extreme, Extreme)
