// The running totals along each line, in a contiguous result. Where lines have several chunks, an earlier pass has put
// their totals in `carries`. So no workgroup waits for another, and the order of a float's additions is fixed.
import attributes;
import lines;
import storage;
import strided;
import totals;
import workgroup;

[buffer("u32", "0")] RWByteAddressBuffer source;
[buffer("any", "0")] RWByteAddressBuffer carries;
[buffer("any", "0")] RWByteAddressBuffer result;

// Whether four results along a line can be stored at once.
[SpecializationConstant] const bool stores_quads = false;

// The totals of a thread's quads, which the lanes scan together.
struct Batch<T : ITotal> : ICombiner<Batch<T>> {
    T each[MAX_BATCH];

    static This identity() { return { { T.identity(), T.identity(), T.identity(), T.identity() } }; }

    static This combine(This left, This right) {
        This both = identity();
        [unroll] for (uint step = 0; step < batch; step++) {
            both.each[step] = left.each[step].joined(right.each[step]);
        }
        return both;
    }
}

// With `are_running`, the carries are running totals already.
void scan<T : ITotal>(Lines lines, bool are_running, uint group, uint thread) {
    let own = Share(lines, group, thread);
    if (!own.is_needed) return;
    uint bytes = T.result_bytes(), stride = lines.columns * bytes;
    uint address = (own.outer * lines.length + own.first) * stride + own.column * bytes;
    T carry = T.identity();
    uint needed = own.exists ? min(own.chunk, are_running ? 1 : own.chunk) : 0;
    for (uint first = own.lane; first < needed; first += batch * own.lanes) {
        T terms[MAX_BATCH];
        [unroll] for (uint step = 0; step < batch; step++) {
            terms[step] = T.load(carries, own.number - min(first + step * own.lanes + 1, needed) * lines.columns);
        }
        [unroll] for (uint step = 0; step < batch; step++) {
            if (first + step * own.lanes < needed) carry = carry.joined(terms[step]);
        }
    }
    if (lines.chunks > 1) carry = reduce_over_lanes<THREADS, T, Joined<T>>(carry, own.place, own.lanes);
    for (uint first = 0; first < lines.chunk / 4; first += batch * own.lanes) {
        Quad quads[MAX_BATCH] = {};
        if (first + own.lane < own.quads()) {
            [unroll] for (uint step = 0; step < batch; step++) {
                quads[step] = own.quad(source, first + step * own.lanes + own.lane, T.source_bytes());
            }
        }
        T running[MAX_BATCH][4];
        Batch<T> terms = Batch<T>.identity(), totals;
        [unroll] for (uint step = 0; step < batch; step++) {
            running[step][0] = T.of_source(quads[step][0], 0);
            [unroll] for (uint part = 1; part < 4; part++) {
                running[step][part] = running[step][part - 1].joined(T.of_source(quads[step][part], 0));
            }
            if (first + step * own.lanes + own.lane < own.quads()) terms.each[step] = running[step][3];
        }
        let before = scan_over_lanes<THREADS, Batch<T>, Batch<T>>(
            terms, Batch<T>.identity(), own.place, own.lanes, totals);
        [unroll] for (uint step = 0; step < batch; step++) {
            uint at = first + step * own.lanes + own.lane;
            T start = carry.joined(before.each[step]);
            carry = carry.joined(totals.each[step]);
            if (at >= own.quads()) continue;
            Quad results = {};
            [unroll] for (uint part = 0; part < 4; part++) {
                results[part] = start.joined(running[step][part]).stored();
                if (!stores_quads) store_bits(result, address + (4 * at + part) * stride, bytes, results[part]);
            }
            if (stores_quads) store_quad(result, address + 4 * at * bytes, bytes, results);
        }
    }
    for (uint at = 4 * own.quads(); at < own.length && own.lane == 0; at++) {
        carry = carry.joined(T.of_source(own.element(source, at, T.source_bytes()), 0));
        store_bits(result, address + at * stride, bytes, carry.stored());
    }
}

#define ENTRY(name, T) \
    [kernel_name("array_scan")] [dtype(#name)] [domain("ops")] [status("internal")] \
    [grid("fold(lines.slots << lines.lane_bits)")] [work("8 * lines.slots * lines.chunk")] \
    [shader("compute")] [numthreads(THREADS, 1, 1)] \
    void scan_##name( \
        uint3 group : SV_GroupID, uint thread : SV_GroupIndex, uniform Lines lines, uniform uint are_running) \
    { \
        scan<T>(lines, are_running != 0, folded_group(group, THREADS), thread); \
    }

ENTRY(f32, Total32)
ENTRY(f64, Total64)
ENTRY(integer, IntegerTotal)
